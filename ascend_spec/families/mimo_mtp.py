"""MiMo's multi-token prediction (MTP) layer, which lies in the target's own checkpoint."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ascend_spec.families._mtp import Mtp


class MimoMtp(Mtp):
    architectures = ("MiMoForCausalLM", "MiMoMTPModel")

    def forward(self, ids: Tensor, rotary: Tensor, states: Tensor) -> tuple[Tensor, Tensor]:
        """One state serves both the head and the next position."""
        with _AssignByMaskedFill():
            state = self.model(ids, rotary, states)
        return state, state


class _AssignByMaskedFill(TorchFunctionMode):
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


FAMILY = MimoMtp
