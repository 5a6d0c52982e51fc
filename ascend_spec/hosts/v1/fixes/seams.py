"""Where the fixes attach."""

from collections.abc import Callable
from functools import partial
from typing import Any

from vllm.config import get_layers_from_vllm_config
from vllm.model_executor.layers.attention import Attention


def around(owner: Any, method: str, wrapper: Callable[..., Any]) -> None:
    """Sends one object's calls of `method` to `wrapper(stock_method, *arguments)`."""
    setattr(owner, method, partial(wrapper, getattr(owner, method)))


def attention_backends(runner: Any) -> list[Any]:
    """The backend object of each attention layer, the draft's included."""
    layers = get_layers_from_vllm_config(runner.vllm_config, Attention)
    return [layer.impl for layer in layers.values()]
