"""Runs the draft model's piecewise graphs from any draft position."""

from typing import Any

import torch
from torch import Tensor
from vllm.config import CUDAGraphMode


class PiecewiseInputs:
    """vLLM keeps one set of piecewise graphs a size, so all positions must enter at one address."""

    def __init__(self, dispatcher: Any, hidden: Tensor) -> None:
        """`hidden` is [the largest graph's rows, hidden size], and becomes ours."""
        self._dispatcher = dispatcher
        ids, positions = (hidden.new_zeros(len(hidden), dtype=torch.int32) for _ in range(2))
        self._staging = (ids, positions, hidden)

    def stage(self, context: Any, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        """Selects the graphs for (ids, positions, hidden), and returns what to call them with."""
        rows = len(inputs[0])
        mode, batch = self._dispatcher.dispatch(rows, invalid_modes={CUDAGraphMode.FULL})
        context.cudagraph_runtime_mode, context.batch_descriptor = mode, batch
        if mode == CUDAGraphMode.NONE:  # more rows than the largest graph
            return inputs
        for staging, tensor in zip(self._staging, inputs, strict=True):
            staging[:rows].copy_(tensor)
        return tuple(staging[: batch.num_tokens] for staging in self._staging)
