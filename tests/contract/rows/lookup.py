"""The option `lookup`. Each step's guess and choice are held to the plain reference."""

from dataclasses import dataclass

from tests.contract.rows.dense import DCP, DEFAULT_MODE, EAGER, MTP, NOTHING, SYNC
from tests.contract.rows.experts import DEEPSEEK, DP, GLM
from tests.contract.rows.hybrid import Hybrid
from tests.contract.rows.sparse import Sparse
from tests.harness.engine import Setup
from tests.harness.images import WithImages


@dataclass(frozen=True)
class WithLookup(Setup):
    def __str__(self):
        return f"lookup+{super().__str__()}"

    def arguments(self, target, draft):
        arguments = super().arguments(target, draft)
        arguments["additional_config"]["ascend_spec"]["lookup"] = True
        return arguments


@dataclass(frozen=True)
class HybridWithLookup(WithLookup, Hybrid):
    pass


@dataclass(frozen=True)
class SparseWithLookup(WithLookup, Sparse):
    pass


@dataclass(frozen=True)
class ImagesWithLookup(WithLookup, WithImages):
    pass


ROWS = {
    WithLookup(): "steady changing_batch json costs",
    HybridWithLookup(method="mtp", family="qwen3_5", **EAGER): NOTHING,
    SparseWithLookup(method="mtp", family="deepseek_v32", **EAGER): NOTHING,
    ImagesWithLookup(family="qwen3_vl", variant="mrope", **EAGER): NOTHING,
    WithLookup(**GLM, **EAGER): NOTHING,
    WithLookup(pcp=2): NOTHING,
    WithLookup(**DEEPSEEK, **DP): NOTHING,
    WithLookup(**DCP, **SYNC, **EAGER, k=1): NOTHING,
    WithLookup(**MTP, **EAGER, **SYNC, k=7): NOTHING,
    WithLookup(method="eagle", k=5, **DEFAULT_MODE, window=60, audit=True): NOTHING,
}
