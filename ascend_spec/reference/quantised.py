"""Reads a ModelSlim checkpoint as the float model that it stands for.

Activations are not rounded. Two runs that differ in the last bit round them differently anyway, so
rounding here as well would only add to the noise. The clipping of a static scale is kept.
"""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from transformers import PreTrainedModel

from ascend_spec.checkpoint.files import read_tensors
from ascend_spec.checkpoint.quantised import read_description, rotation_file

_STATIC, _DYNAMIC, _FOUR_BITS = "W8A8", "W8A8_DYNAMIC", "W4A8_DYNAMIC"
_KNOWN = (_STATIC, _DYNAMIC, _FOUR_BITS)
_PACKING_VERSION = "1.0.0"


def read_rotation(folder: Path) -> Tensor | None:
    name = rotation_file(read_description(folder))
    return load_file(folder / name)["global_rotation"].float() if name else None


class QuantisedCheckpoint:
    def __init__(self, folder: Path) -> None:
        description = read_description(folder)
        self._stored = read_tensors(folder)
        self._is_packed = description.get("version") == _PACKING_VERSION
        self._linears = {
            name.removesuffix(".weight"): kind
            for name, kind in description.items()
            if name.endswith(".weight") and kind != "FLOAT"
        }
        if unknown := sorted(set(self._linears.values()) - set(_KNOWN)):
            raise ValueError(
                f"its weights are quantised as {', '.join(unknown)}, and only "
                f"{', '.join(_KNOWN)} can be read. Compare against stock."
            )

    def _read(self, linear: str, part: str) -> Tensor:
        return self._stored[f"{linear}.{part}"].read()

    def float_weights(self) -> dict[str, Tensor]:
        weights = {f"{linear}.weight": self._weight(linear) for linear in self._linears}
        for name, stored in self._stored.items():
            owner, _, part = name.rpartition(".")
            if owner not in self._linears or part == "bias":
                weights[name] = stored.read()
        return weights

    def _weight(self, linear: str) -> Tensor:
        kind, values = self._linears[linear], self._read(linear, "weight")
        if kind == _STATIC:
            return (
                values * (self._output_scale(linear) / self._read(linear, "input_scale"))[:, None]
            )
        if kind == _FOUR_BITS and self._is_packed:  # two rows a byte, the first in the low half
            values = torch.stack([((values & 15) ^ 8) - 8, values >> 4], dim=1).flatten(0, 1)
        scale = self._read(linear, "weight_scale").float()
        if f"{linear}.weight_scale_second" in self._stored:  # one for each group of columns
            scale = scale * self._read(linear, "weight_scale_second")
        return (values.unflatten(1, (scale.shape[1], -1)) * scale[..., None]).flatten(1)

    def _output_scale(self, linear: str) -> Tensor:
        scale = self._read(linear, "deq_scale")  # a float16 model's has float32 bits in an int64
        return scale.int().view(torch.float32) if scale.dtype == torch.int64 else scale.float()

    def complete(self, model: PreTrainedModel) -> None:
        """Adds what the float class has no place for: clipping, and biases that smoothing makes."""
        for linear, kind in self._linears.items():
            if kind == _STATIC and (module := _find(model, linear)):
                self._make_static(module, linear)
        for name, stored in self._stored.items():
            if name.endswith("norm.bias") and (bias := stored.read().float()).any():
                norm = _find(model, name.removesuffix(".bias"))
                if norm and getattr(norm, "bias", None) is None:
                    norm.register_forward_hook(_adding(bias))

    def _make_static(self, module: nn.Module, linear: str) -> None:
        """`quant_bias` takes the input's offset out again, and holds any bias of the layer."""
        scale, offset = (self._read(linear, f"input_{x}").float() for x in ("scale", "offset"))
        bias = self._read(linear, "quant_bias") + offset * self._read(linear, "weight").sum(1)
        module.bias = nn.Parameter(bias * self._output_scale(linear))
        clip = partial(torch.clamp, min=(-128 - offset) * scale, max=(127 - offset) * scale)
        module.register_forward_pre_hook(lambda _, args: clip(*args))


def _adding(bias: Tensor) -> Callable[[nn.Module, object, Tensor], Tensor]:
    return lambda _module, _args, output: output + bias


def _find(model: PreTrainedModel, name: str) -> nn.Module | None:
    """None for a part of an MTP layer, an indexer or an encoder that the model lacks."""
    layer = re.search(r"layers\.(\d+)\.", name)
    depth = model.config.get_text_config().num_hidden_layers
    if "mtp" in name or ".indexer." in name or (layer and int(layer[1]) >= depth):
        return None
    if model.config is model.config.get_text_config():  # Qwen3.5 is loaded without its encoder
        if name.startswith("model.visual."):
            return None
        name = name.replace("model.language_model.", "model.")
    try:
        return model.get_submodule(name)
    except AttributeError:
        raise ValueError(f"transformers' {type(model).__name__} has no part {name}") from None
