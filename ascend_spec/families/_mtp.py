"""What all multi-token prediction (MTP) layers share. They lie in the target's own checkpoint."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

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
    reads_weights = False

    @classmethod
    def findings(cls, pair: Pair) -> Iterator[Finding]:
        if (layers := pair.config.get("num_nextn_predict_layers", 1)) != 1:
            yield Finding(
                "fatal", "support", f"ascend-spec runs one MTP layer, and this model has {layers}."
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
