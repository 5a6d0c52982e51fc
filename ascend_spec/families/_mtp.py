"""What all multi-token prediction (MTP) layers share. They lie in the target's own checkpoint."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, ClassVar

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ascend_spec.checkpoint.formats import DraftConfig
from ascend_spec.checkpoint.rules import Finding, Pair
from ascend_spec.families._base import Family

if TYPE_CHECKING:
    from transformers import PretrainedConfig


class Mtp(Family):
    method = "mtp"
    is_part_of_target = True
    sizes = ("num_hidden_layers",)
    counted_by: ClassVar[tuple[str, ...]] = ("num_nextn_predict_layers",)

    @classmethod
    def tensor_prefix(cls, config: DraftConfig) -> str:
        """Each of the layer's tensors has this in its name."""
        return f"layers.{config.get('num_hidden_layers')}."

    @classmethod
    def unknown_parts(cls, pair: Pair) -> Iterator[str]:
        if counts := {pair.config.get(key, 1) for key in cls.counted_by} - {0, 1}:
            yield f"{max(counts)} MTP layers"

    @classmethod
    def findings(cls, pair: Pair) -> Iterator[Finding]:
        prefix = cls.tensor_prefix(pair.config)
        if any(pair.config.get(key) == 0 for key in cls.counted_by):
            yield Finding("fatal", "config", "The model's config says that it has no MTP layer.")
        elif pair.names and not any(f".{prefix}" in f".{name}" for name in pair.names):
            yield Finding(
                "fatal",
                "tensors",
                f"The checkpoint has no tensor of the MTP layer ({prefix}*), which some quantised "
                "copies leave out. Use a copy that has it, or another draft.",
            )

    @classmethod
    def complete_config(cls, config: "PretrainedConfig", stored: DraftConfig, context: int) -> None:
        """The layer was trained with the target, and must read its config as the target does."""


class AssignByMaskedFill(TorchFunctionMode):
    """Some torch_npu builds count the mask of `x[mask] = scalar`, which no graph can capture."""

    def __torch_function__(
        self,
        function: Callable[..., object],
        types: object,
        args: tuple = (),
        kwargs: dict | None = None,
    ) -> object:
        if function is Tensor.__setitem__:
            tensor, mask, value = args
            if isinstance(mask, Tensor) and mask.dtype == torch.bool and not torch.is_tensor(value):
                trailing = (1,) * (tensor.ndim - mask.ndim)
                return tensor.masked_fill_(mask.view(*mask.shape, *trailing), value)
        return function(*args, **(kwargs or {}))
