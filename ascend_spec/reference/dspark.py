"""DSpark: DFlash, and a table of low rank from the previous token to the next."""

from torch import Tensor

from ascend_spec.reference.dflash import DenseDFlash


class DenseDSpark(DenseDFlash):
    method = "dspark"

    def _logits(self, row: Tensor, previous: int) -> Tensor:
        suggested = self.weights["markov_head.markov_w1"][previous]
        return super()._logits(row, previous) + self._project(suggested, "markov_head.markov_w2")


REFERENCE = DenseDSpark
