"""Targets with sliding-window attention, whose layers fall into several KV groups."""

from dataclasses import dataclass

from tests.contract.rows.dense import DEFAULT_MODE, EAGER, NOTHING, SYNC
from tests.harness.engine import RUNNER_V2, Setup

# Each group takes blocks of its own from the one pool. These many still force a preemption.
BLOCKS = {("mistral", ""): 24, ("mistral", "middle"): 26, ("gpt_oss", ""): 14}


@dataclass(frozen=True)
class Sliding(Setup):
    family: str = "mistral"

    def arguments(self, target, draft):
        is_one_group = self.method == "eagle" and not RUNNER_V2
        blocks = 8 if is_one_group else BLOCKS[self.family, self.variant]
        return super().arguments(target, draft) | {"num_gpu_blocks_override": blocks}


MIDDLE, EVERY_LAYER, GPT_OSS = (
    Sliding(variant="middle"),
    Sliding(**EAGER),
    Sliding(family="gpt_oss"),
)
SEVERAL_LAYERS = Sliding(variant="middle", method="eagle")  # of the draft, in several groups
ROWS = {
    MIDDLE: "steady block_edges costs",
    EVERY_LAYER: "steady shared_prefix",
    GPT_OSS: "steady",
    Sliding(**DEFAULT_MODE, **SYNC, k=5): NOTHING,
    Sliding(variant="middle", tp=2): NOTHING,
    SEVERAL_LAYERS: NOTHING,
    Sliding(family="gpt_oss", tp=2): NOTHING,
    Sliding(family="gpt_oss", dp=2, ep=True): NOTHING,
}
