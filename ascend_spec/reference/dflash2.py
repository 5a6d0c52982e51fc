"""DFlash2: DFlash with a convolution before and after each sublayer, and a selector."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import pad

from ascend_spec.reference.dflash import DenseDFlash


class DenseDFlash2(DenseDFlash):
    def _attend(self, index: int, rows: Tensor, context: Tensor) -> Tensor:
        attend = partial(super()._attend, index, context=context)
        return self._between_convolutions(f"layers.{index}.attention_conv", attend, rows)

    def _mlp(self, layer: str, rows: Tensor) -> Tensor:
        return self._between_convolutions(f"{layer}.mlp_conv", partial(super()._mlp, layer), rows)

    def _between_convolutions(
        self, name: str, sublayer: Callable[[Tensor], Tensor], rows: Tensor
    ) -> Tensor:
        """Each row adjusts both kernels, by one number for each tap and group of channels."""
        base = self.weights[f"{name}.base_kernel"]  # [before and after, taps, channels]
        own = self._project(rows, f"{name}.kernel_projection").view(len(rows), *base.shape[:2], -1)
        before, after = (base + own.repeat_interleave(self.own.get("conv_group_size"), -1)).unbind(
            1
        )
        return _convolve(sublayer(_convolve(rows, before)), after)

    def _logits(self, row: Tensor, previous: int) -> Tensor:
        """The tokens that are no candidates lie just below all that are."""
        best, candidates = super()._logits(row, previous).topk(self.own.get("selector_top_k"))
        before, after = (
            self.weights[f"candidate_selector.{side}_codebook"]
            for side in ("predecessor", "successor")
        )
        state = self._project(row, "candidate_selector.hidden_projection")
        scores = best + after[candidates] @ (before[previous] * state)
        others = torch.full((len(self.target_ids),), float(scores.min()) - 1)
        return others.index_copy(0, candidates, scores)


def _convolve(rows: Tensor, kernels: Tensor) -> Tensor:
    """`kernels` is [rows, taps, channels]. Tap t reads the row t before, within the block."""
    earlier = [pad(rows, (0, 0, tap, 0))[: len(rows)] for tap in range(kernels.shape[1])]
    return (torch.stack(earlier, dim=1) * kernels).sum(1)


REFERENCE = DenseDFlash2
