"""Fits the host's sparse attention to float32, and to the lack of Triton."""

from collections.abc import Callable
from types import ModuleType

import torch
import wrapt
from torch import Tensor

from ascend_spec.emulator import launcher


def _rotate(heads: Tensor, cos: Tensor, sin: Tensor, rope_dim: int, is_neox_style: bool) -> Tensor:
    cos, sin = (x.view(len(heads), 1, -1)[..., : rope_dim // 2].float() for x in (cos, sin))
    turned, kept = heads[..., :rope_dim].float(), heads[..., rope_dim:]
    x, y = turned.chunk(2, -1) if is_neox_style else turned.unflatten(-1, (-1, 2)).unbind(-1)
    turned = torch.stack((x * cos - y * sin, y * cos + x * sin), -2 if is_neox_style else -1)
    return torch.cat((turned.flatten(-2).to(heads.dtype), kept), -1)


def _stand_in(module: ModuleType) -> None:
    """The host's branch for no Triton rotates halves, even where GLM-5 needs pairs."""
    vars(module).update(HAS_TRITON=True, rope_forward_triton_siso=_rotate)


def _name_the_type_auto(update: Callable[..., None], _: object, args: tuple, kwargs: dict) -> None:
    """The host writes the model's type as the cache's, and vLLM has no name for float32 there."""
    update(*args, **kwargs)
    if (cache := args[0].cache_config).cache_dtype == "float32":
        cache.cache_dtype = "auto"


def _allow_float32(module: ModuleType) -> None:
    wrapt.wrap_function_wrapper(module, "NPUPlatform.check_and_update_config", _name_the_type_auto)


def register() -> None:
    wrapt.register_post_import_hook(_allow_float32, "vllm_ascend.platform")
    if not launcher.runs_triton():
        for backend in ("sfa_v1", "context_parallel.sfa_cp"):
            wrapt.register_post_import_hook(_stand_in, f"vllm_ascend.attention.{backend}")
