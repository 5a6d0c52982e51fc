"""How far rounding alone can move a logit, derived from the type and the model's depth.

One rounding changes a value by at most the type's unit roundoff u, and by u / sqrt(3) on average.
Roundings are independent, so n of them add up to u * sqrt(n / 3) of the signal: here, of the
standard deviation of a row's logits.
"""

from dataclasses import dataclass
from math import sqrt

import numpy as np

_UNIT_ROUNDOFF = {"float32": 2.0**-24, "float16": 2.0**-11, "bfloat16": 2.0**-8}
_ROUNDINGS_A_LAYER = 12  # norms, products, the rotation, attention and the residual sums
# Half types add up in float32, and round once. In float32, each term of a product rounds.
_TERMS = {"float32": 4096}
# A quantised layer rounds four inputs to int8. Half a step is the unit roundoff, if a row's largest
# value is 4 times its spread. Outliers make that more.
_INT8_ROUNDINGS_A_LAYER, _INT8_ROUNDOFF = 4, 4 / 127 / 2
_LOGIT_SIGMAS, _MARGIN_SIGMAS = 6, 3  # a run has millions of logits, and few near-ties


@dataclass(frozen=True)
class Tolerance:
    dtype: str
    layers: int  # that a draft's logits have come through: the target's, and one a position
    quantised: bool = False

    def errors(self, ours: np.ndarray, theirs: np.ndarray, scale: float) -> np.ndarray:
        """As shares of what is allowed. A shift of a whole row changes nothing, and is left out."""
        difference = ours - theirs
        return np.abs(difference - difference.mean()) / (_LOGIT_SIGMAS * self._sigma(scale))

    def margin(self, scale: float) -> float:
        """The widest gap between two logits that rounding can turn round."""
        return _MARGIN_SIGMAS * self._sigma(scale)

    def _sigma(self, scale: float) -> float:
        roundings = _ROUNDINGS_A_LAYER * self.layers * _TERMS.get(self.dtype, 1)
        squares = roundings * _UNIT_ROUNDOFF[self.dtype] ** 2
        squares += self.quantised * _INT8_ROUNDINGS_A_LAYER * self.layers * _INT8_ROUNDOFF**2
        return scale * sqrt(squares / 3)
