"""The reference for each of vLLM's speculative methods. Each takes (target, draft)."""

from collections.abc import Callable
from pathlib import Path

from ascend_spec.reference.dense import DenseDraft
from ascend_spec.reference.eagle import DenseEagle
from ascend_spec.reference.eagle3 import DenseEagle3
from ascend_spec.reference.mimo_mtp import DenseMimoMtp

REFERENCES: dict[str, Callable[[str | Path, str | Path], DenseDraft]] = {
    "eagle3": DenseEagle3,
    "eagle": DenseEagle,
    "mtp": DenseMimoMtp,
}
