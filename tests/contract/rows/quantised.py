"""Targets with quantised weights. An MTP layer is quantised with its target."""

from dataclasses import dataclass

from tests.contract.rows.dense import DEFAULT_MODE, EAGER, NOTHING
from tests.contract.rows.experts import DEEPSEEK, DP, FLASHCOMM, GLM, MINIMAX, QWEN
from tests.harness.engine import Setup
from tests.models import quantised


@dataclass(frozen=True)
class Quantised(Setup):
    dtype: str = "bfloat16"  # the host refuses float32
    weights: str = ""  # a key of quantised.FORMATS
    rotated: bool = False
    norm_biases: bool = False

    @property
    def checkpoint(self):
        return (*super().checkpoint, self.dtype, self.weights, self.rotated, self.norm_biases)

    def build(self, folder):
        target, draft = super().build(folder)
        settings = quantised.rotate(target) if self.rotated else {}
        quantised.quantise(target, self.weights, self.dtype, self.norm_biases, **settings)
        return target, draft


W8A8, W4A8 = {"weights": "w8a8"}, {"weights": "w4a8"}
QUAROT = Quantised(**QWEN, weights="w4a8_groups", rotated=True, **EAGER)
QUANTISED_MTP = Quantised(**GLM, **W8A8, **EAGER)

ROWS = {
    Quantised(**family, **W8A8, **layout): NOTHING
    for family in (QWEN, GLM, DEEPSEEK)
    for layout in ({}, {"tp": 2}, {"pcp": 2}, DP)
}
ROWS |= {
    QUAROT: "steady",
    QUANTISED_MTP: "steady",
    Quantised(**QWEN, **W8A8, rotated=True, **DEFAULT_MODE): NOTHING,
    Quantised(**MINIMAX, weights="dynamic"): NOTHING,
    Quantised(**GLM, weights="dynamic", **DP, chip="A3"): NOTHING,
    Quantised(**GLM, **W8A8, **FLASHCOMM): NOTHING,
    Quantised(**DEEPSEEK, **W4A8, tp=2, norm_biases=True): NOTHING,
    Quantised(**DEEPSEEK, **W4A8, **DP, chip="A3"): NOTHING,
}
