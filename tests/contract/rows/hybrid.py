"""Targets with recurrent layers, and their MTP drafts."""

from dataclasses import dataclass

from tests.contract.rows.dense import DCP, DEFAULT_MODE, EAGER, NOTHING, SYNC
from tests.contract.rows.experts import DP
from tests.harness.engine import Setup
from tests.models.qwen3_next import STATE_GROUPS


@dataclass(frozen=True)
class Hybrid(Setup):
    method: str = "mtp"
    family: str = "qwen3_next"
    prefix_caching: bool = False
    state_dtype: str = "auto"
    images: bool = False

    has_states = True

    def __str__(self):
        return f"hybrid+{super().__str__()}"

    @property
    def cannot_provoke(self):
        """The prefix cache holds a state only at a block's edge, so chunks are cut there."""
        cut = ("tails_beside_a_decode",) if self.prefix_caching else ("shared_prefix",)
        return ("uneven_chunks", *cut)

    def arguments(self, target, draft):
        """Each request holds K + 1 blocks of states in each group, beside those of its keys."""
        usual = super().arguments(target, draft)
        states = usual["max_num_seqs"] * STATE_GROUPS * (self.k + 1)
        states += STATE_GROUPS  # the host wants a spare one in each, which it never uses
        return usual | {
            "num_gpu_blocks_override": usual["num_gpu_blocks_override"] + states,
            "kv_cache_memory_bytes": 2**28,
            "enable_prefix_caching": self.prefix_caching,
            "mamba_ssm_cache_dtype": self.state_dtype,
            "language_model_only": self.family == "qwen3_5" and not self.images,
        }

    def _transfer(self, target):
        own = {"kv_connector_module_path": "tests.harness.state_connector"}
        return super()._transfer(target) | own | {"kv_connector": "StateConnector"}


QWEN3_5 = Hybrid(family="qwen3_5")
CACHING = Hybrid(prefix_caching=True, **EAGER, **SYNC)
MOE = {"family": "qwen3_5", "variant": "moe"}

ROWS = {
    QWEN3_5: "steady costs idle",
    CACHING: "json",
    Hybrid(prefix_caching=True): NOTHING,
    Hybrid(family="qwen3_5", dtype="bfloat16", **DEFAULT_MODE): NOTHING,
    Hybrid(family="qwen3_5", k=1, tp=2, **SYNC): NOTHING,
    Hybrid(tp=2, k=5): NOTHING,
    Hybrid(**DP): NOTHING,
    Hybrid(family="qwen3_5", **DCP): NOTHING,
    Hybrid(**MOE): NOTHING,
    Hybrid(**MOE, **DP): NOTHING,
}
