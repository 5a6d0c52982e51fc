"""How far rounding alone can move a logit."""

from dataclasses import dataclass

_UNIT_ROUNDOFF = {"float32": 2.0**-24, "float16": 2.0**-11, "bfloat16": 2.0**-8}


@dataclass(frozen=True)
class Tolerance:
    share: float  # of the root mean square of a row's logits

    def logit(self, scale: float) -> float:
        return self.share * scale

    def margin(self, scale: float) -> float:
        """The widest gap between two logits that rounding can turn round."""
        return self.logit(scale)

    @classmethod
    def of(cls, dtype: str, layers: int) -> "Tolerance":
        return cls(_UNIT_ROUNDOFF[dtype] * 64)
