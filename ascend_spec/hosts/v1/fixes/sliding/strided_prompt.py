"""For a first prompt chunk, a sliding layer hands attention its values as a slice of a projection.

The op's documents forbid that, and the host's other layers make a copy.
"""

from collections.abc import Callable

from torch import Tensor

from ascend_spec.hosts.common import traits
from ascend_spec.hosts.common.layers import attention_backends
from ascend_spec.hosts.common.wrapping import around
from ascend_spec.hosts.v1.host_types import Runner

RELIES_ON = (
    "vllm_ascend.attention.attention_v1:AscendAttentionBackendImpl.forward_fused_infer_attention",
    "vllm_ascend.attention.attention_v1:AscendAttentionBackendImpl._get_fia_params",
)

is_needed = traits.slides


def apply_to_runner(runner: Runner) -> None:
    for backend in attention_backends(runner.vllm_config):
        if backend.sliding_window is not None:
            around(backend, "_get_fia_params", _contiguous)


def _contiguous(stock: Callable[..., tuple[Tensor, ...]], *args: object) -> tuple[Tensor, ...]:
    """The cache is contiguous already, so only a first chunk is copied."""
    key, value, *rest = stock(*args)
    return key.contiguous(), value.contiguous(), *rest
