"""Targets with multi-head latent attention (MLA)."""

from dataclasses import dataclass

from tests.contract.rows.dense import BASICS, BY_BLOCK, DEFAULT_MODE, EAGER, NOTHING, SYNC
from tests.harness.engine import Setup
from tests.models.experts import change_config

DEEPSEEK = {"method": "mtp", "family": "deepseek_v3"}
NO_EXPERTS = DEEPSEEK | {"variant": "dense"}
GQA_DRAFT = {"family": "deepseek_v3", "variant": "dense", "kv_heads": 1}  # EAGLE3, as for Kimi-K2
MLA_DRAFT = {"family": "latent_draft"}
DCP = {"tp": 2, "dcp": 2}


@dataclass(frozen=True)
class Unscaled(Setup):
    """Only a model whose experts have no scale of their own may run in float16."""

    def build(self, folder):
        target, draft = super().build(folder)
        change_config(target, routed_scaling_factor=1.0)
        return target, draft


ROWS = {
    Setup(**NO_EXPERTS): f"{BASICS} full_batches idle",
    Setup(**NO_EXPERTS, **EAGER, **SYNC): NOTHING,
    Setup(**NO_EXPERTS, k=2, window=40, wait_for_lengths=True, audit=True): NOTHING,
    Unscaled(**DEEPSEEK, **DEFAULT_MODE, dtype="float16"): NOTHING,
    Setup(**NO_EXPERTS, k=2, mode="PIECEWISE", dtype="bfloat16"): NOTHING,
    Setup(**DEEPSEEK, tp=2): NOTHING,
    Setup(**DEEPSEEK, pcp=2): "steady costs",
    Setup(**NO_EXPERTS, pcp=2, **BY_BLOCK, **EAGER, **SYNC, window=60): NOTHING,
    Setup(**DEEPSEEK, **DCP, **SYNC): NOTHING,
    Setup(**NO_EXPERTS, pcp=2, **DCP, **BY_BLOCK): NOTHING,
    Setup(**GQA_DRAFT): NOTHING,
    Setup(**GQA_DRAFT, pcp=2): NOTHING,
    Setup(**GQA_DRAFT, **DCP): NOTHING,
    Setup(**MLA_DRAFT, **EAGER): "steady",
    Setup(**MLA_DRAFT, variant="yarn"): NOTHING,
}
