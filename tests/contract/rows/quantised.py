"""Targets with quantised weights. An MTP layer is quantised with its target."""

from dataclasses import dataclass

import torch

from ascend_spec.reference.tiny_models import WIDTH
from tests.contract.rows.dense import DEFAULT_MODE, EAGER, NOTHING
from tests.contract.rows.experts import DEEPSEEK, DP, FLASHCOMM, GLM, MINIMAX, QWEN
from tests.harness.engine import Setup
from tests.models import quantised
from tests.models.experts import change_config, change_weights


@dataclass(frozen=True)
class Quantised(Setup):
    dtype: str = "bfloat16"  # the host refuses float32
    weights: str = ""  # a key of quantised.FORMATS
    rotated: bool = False
    norm_biases: bool = False
    draft_norm: str = ""  # ahead of fc: the key of its config

    @property
    def checkpoint(self):
        own = (self.dtype, self.weights, self.rotated, self.norm_biases, self.draft_norm)
        return (*super().checkpoint, *own)

    def build(self, folder):
        target, draft = super().build(folder)
        settings = quantised.rotate(target) if self.rotated else {}
        quantised.quantise(target, self.weights, self.dtype, self.norm_biases, **settings)
        if self.draft_norm:
            add_a_norm_before_fc(draft, self.draft_norm)
        return target, draft


def add_a_norm_before_fc(draft, key):
    gains = torch.rand(3, WIDTH, generator=torch.Generator().manual_seed(0)) * 2
    norms = {f"fc_norm.{index}.weight": own.clone() for index, own in enumerate(gains)}
    own = norms if key == "fc_norm" else {"input_norm.weight": gains.flatten()}
    change_config(draft, **{key: True})
    change_weights(draft, lambda weights: weights.update(own))


W8A8, W4A8 = {"weights": "w8a8"}, {"weights": "w4a8"}
QUAROT = Quantised(
    **QWEN, weights="w4a8_groups", rotated=True, draft_norm="norm_before_fc", **EAGER
)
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
    Quantised(**QWEN, **W8A8, rotated=True, draft_norm="fc_norm", **EAGER): NOTHING,
    Quantised(**MINIMAX, weights="dynamic"): NOTHING,
    Quantised(**GLM, weights="dynamic", **DP, chip="A3"): NOTHING,
    Quantised(**GLM, **W8A8, **FLASHCOMM): NOTHING,
    Quantised(**DEEPSEEK, **W4A8, tp=2, norm_biases=True): NOTHING,
    Quantised(**DEEPSEEK, **W4A8, **DP, chip="A3"): NOTHING,
}
