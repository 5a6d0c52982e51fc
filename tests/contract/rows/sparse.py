"""Targets with sparse attention. hosts/test_sparse.py has contexts in which keys are dropped."""

from dataclasses import dataclass

from tests.contract.rows.dense import BY_BLOCK, DEFAULT_MODE, EAGER, NOTHING, SYNC
from tests.contract.rows.quantised import Quantised
from tests.harness.engine import Setup


@dataclass(frozen=True)
class Sparse(Setup):
    method: str = "mtp"
    family: str = "deepseek_v32"
    switches: str = ""  # keys of vllm-ascend's additional config, joined by commas

    updated_layers = 0  # its attention takes no lengths from the host

    def _speculation(self, draft):
        """With no model, as users write it. Only then does vLLM force DeepSeek's draft eager."""
        return super()._speculation(draft) | {"model": None}

    def arguments(self, target, draft):
        arguments = super().arguments(target, draft)
        switches = filter(None, self.switches.split(","))
        arguments["additional_config"] |= {f"enable_{name}": True for name in switches}
        return arguments


@dataclass(frozen=True)
class QuantisedSparse(Sparse, Quantised):
    dtype: str = "bfloat16"


GLM = {"variant": "glm"}
SHARED = {"variant": "glm_shared"}
DCP = {"tp": 2, "dcp": 2, **BY_BLOCK}
PCP = {"pcp": 2, **BY_BLOCK}
DSA_CP = {"tp": 2, "ep": True, "ascend": "flashcomm", "switches": "dsa_cp"}
INT8 = {"dtype": "bfloat16", "switches": "sparse_sfa_c8,sparse_li_c8"}

ROWS = {
    Sparse(): "steady costs",
    Sparse(**GLM, **DEFAULT_MODE, audit=True): NOTHING,
    Sparse(**GLM, **EAGER, **SYNC, tp=2): NOTHING,
    Sparse(**GLM, dp=2, ep=True): NOTHING,
    Sparse(**DSA_CP): NOTHING,
    Sparse(**GLM, tp=2, ep=True, ascend="flashcomm"): NOTHING,
    Sparse(**GLM, **DCP): NOTHING,
    Sparse(**INT8): NOTHING,
    Sparse(**PCP): NOTHING,
    Sparse(**SHARED, **PCP, **DEFAULT_MODE, **SYNC): NOTHING,
    Sparse(**SHARED): NOTHING,
    Sparse(**SHARED, **DSA_CP): NOTHING,
    Sparse(**SHARED, **DCP): NOTHING,
    Sparse(**GLM, **DCP, pcp=2, ep=True, ascend="flashcomm"): NOTHING,
}
