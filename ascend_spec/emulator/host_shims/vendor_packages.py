"""Two packages of ops that the images of vllm-ascend 0.35 install beside it."""

from collections.abc import Callable
from inspect import Parameter, Signature

import torch

from ascend_spec.emulator import launcher
from ascend_spec.emulator.placeholders import Missing, add_module

_RECURRENT = (
    *("causal_conv1d_fn", "causal_conv1d_update"),
    *("recurrent_gated_delta_rule", "chunk_gated_delta_rule_fwd"),
)
_OF_KIMI = ("chunk_kda_fwd", "recurrent_kda")  # imported whatever the model
_FLASH = ("flash_attn_with_kvcache", "get_scheduler_metadata")


def _function(package: str, name: str) -> Callable[..., object]:
    """The host reads a function's signature to learn what it can fuse."""
    op = getattr(getattr(torch.ops, package), name).default

    def call(*args: object, **kwargs: object) -> object:
        return op(*args, **kwargs)

    names = [argument.name for argument in op._schema.arguments]
    signature = Signature([Parameter(own, Parameter.POSITIONAL_OR_KEYWORD) for own in names])
    call.__signature__ = signature  # type: ignore[attr-defined]
    return call


def register() -> None:
    if not launcher.has_runner_v2():
        return
    absent = {name: Missing(f"fla_npu.{name}") for name in _OF_KIMI}
    add_module("fla_npu.ops.ascendc", **{n: _function("fla_npu", n) for n in _RECURRENT}, **absent)
    add_module("flash_attn_npu_3", **{name: _function("flash_attn_npu", name) for name in _FLASH})
