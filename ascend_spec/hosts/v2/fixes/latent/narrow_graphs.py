"""An MLA target's graph assumes K + 1 rows for each request, whatever width it was captured at.

So with a table of K by batch size, a narrower step attends to other requests' keys or ends the
engine. Here each graph keeps its own width.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from torch import Tensor
from vllm.config import VllmConfig

from ascend_spec.hosts.common import traits, who_drafts
from ascend_spec.hosts.common.layers import latent_backends
from ascend_spec.hosts.common.wrapping import around, meanwhile_around
from ascend_spec.hosts.v2.host_types import Runner

RELIES_ON = (
    "vllm_ascend.attention.mla_v1:AscendMLAImpl._forward_decode",
    "vllm_ascend.attention.mla_v1:MLAParamProvider.resolve",
    "vllm_ascend.compilation.updatable_graph:register_task",
)


def is_needed(config: VllmConfig) -> bool:
    if not traits.has_latents(config) or not traits.speculates(config):
        return False
    has_table = config.speculative_config.uses_dynamic_speculative_decoding()
    return has_table or who_drafts.has("adaptive", config)


def apply_to_runner(runner: Runner) -> None:
    for backend in latent_backends(runner.vllm_config):
        around(backend, "_forward_decode", _attend)


def _attend(stock: Callable[..., Tensor], *args: object, **kwargs: object) -> Tensor:
    from vllm_ascend.attention import mla_v1

    with meanwhile_around(mla_v1, "register_task", _at_its_own_width):
        return stock(*args, **kwargs)


def _at_its_own_width(
    register: Callable[..., None], op: object, arguments: dict[str, Any], provider: Any
) -> None:
    if provider.eagle_spec_multiple is not None:
        ends = arguments["actual_seq_qlen"]  # None for one row each
        provider = replace(provider, eagle_spec_multiple=ends[0] if ends else None)
    register(op, arguments, provider)
