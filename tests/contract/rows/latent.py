"""Targets with multi-head latent attention (MLA)."""

from tests.contract.rows.dense import BASICS, BY_BLOCK, DEFAULT_MODE, EAGER, NOTHING, SYNC
from tests.harness.engine import Setup

DEEPSEEK = {"method": "mtp", "family": "deepseek_v3"}
NO_EXPERTS = DEEPSEEK | {"variant": "dense"}

ROWS = {
    Setup(**NO_EXPERTS): f"{BASICS} full_batches shared_prefix idle",
    Setup(**NO_EXPERTS, **EAGER, **SYNC): NOTHING,
    Setup(**NO_EXPERTS, k=2, window=40, wait_for_lengths=True, audit=True): NOTHING,
    Setup(**NO_EXPERTS, **DEFAULT_MODE, dtype="float16"): NOTHING,
    Setup(**DEEPSEEK, pcp=2): NOTHING,
    Setup(**DEEPSEEK, tp=2, dcp=2, **SYNC, **BY_BLOCK): NOTHING,
}
