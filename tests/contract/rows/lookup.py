"""The option `lookup`. Each step's guess and choice are held to the plain reference."""

from dataclasses import dataclass

from tests.contract.rows.dense import DCP, DEFAULT_MODE, EAGER, MTP, NOTHING, SYNC
from tests.contract.rows.experts import DEEPSEEK, DP
from tests.harness.engine import Setup


@dataclass(frozen=True)
class WithLookup(Setup):
    def __str__(self):
        return f"lookup+{super().__str__()}"

    def arguments(self, target, draft):
        arguments = super().arguments(target, draft)
        arguments["additional_config"]["ascend_spec"]["lookup"] = True
        return arguments


ROWS = {
    WithLookup(): "steady changing_batch json costs",
    WithLookup(pcp=2): NOTHING,
    WithLookup(**DEEPSEEK, **DP): NOTHING,
    WithLookup(**DCP, **SYNC, **EAGER, k=1): NOTHING,
    WithLookup(**MTP, **EAGER, **SYNC, k=7): NOTHING,
    WithLookup(method="eagle", k=5, **DEFAULT_MODE, window=60, audit=True): NOTHING,
}
