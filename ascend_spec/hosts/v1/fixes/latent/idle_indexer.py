"""With sparse attention and DCP, an idle data-parallel rank writes over a request's indexer keys.

The host empties the slots of a dummy step, but the indexer derives its own from the block table of
the last real batch. Those blocks may belong to the prefix cache, or to a transfer to another node.
"""

from collections.abc import Callable

from torch import Tensor
from vllm.config import VllmConfig

from ascend_spec.hosts.common import traits
from ascend_spec.hosts.common.wrapping import around
from ascend_spec.hosts.v1.host_types import Runner
from ascend_spec_graph.patching import temporarily

RELIES_ON = (
    "vllm_ascend.worker.model_runner_v1:NPUModelRunner._dummy_run",
    "vllm_ascend.attention.context_parallel.sfa_cp:AscendSFADCPMetadataBuilder._build_slot_mapping_replicated_view",
)


def is_needed(config: VllmConfig) -> bool:
    return traits.is_sparse(config) and config.parallel_config.decode_context_parallel_size > 1


def apply_to_runner(runner: Runner) -> None:
    from vllm_ascend.attention.context_parallel.sfa_cp import AscendSFADCPMetadataBuilder as Builder

    derive = Builder._build_slot_mapping_replicated_view

    def no_slots(*args: object) -> Tensor:
        return derive(*args).fill_(-1)

    def without_slots(stock: Callable[..., object], *args: object, **kwargs: object) -> object:
        with temporarily(Builder, derive.__name__, no_slots):
            return stock(*args, **kwargs)

    around(runner, "_dummy_run", without_slots)
