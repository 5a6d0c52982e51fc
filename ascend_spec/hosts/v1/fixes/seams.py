"""Where the fixes attach, and what they share."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import numpy as np
from vllm.config import get_layers_from_vllm_config
from vllm.model_executor.layers.attention import Attention


def around(owner: Any, method: str, wrapper: Callable[..., Any]) -> None:
    """Sends one object's calls of `method` to `wrapper(stock_method, *arguments)`."""
    setattr(owner, method, partial(wrapper, getattr(owner, method)))


def attention_backends(runner: Any) -> list[Any]:
    """The backend object of each attention layer, the draft's included."""
    layers = get_layers_from_vllm_config(runner.vllm_config, Attention)
    return [layer.impl for layer in layers.values()]


def draft_offsets(counts: list[int]) -> np.ndarray:
    """For each draft of a batch, its position within its own request's."""
    return np.arange(sum(counts)) - np.repeat(np.cumsum(counts) - counts, counts)


def end_tokens(request: Any) -> Collection[int]:
    """The tokens with which a request's grammar can end."""
    grammar = request.structured_output_request.grammar
    if hasattr(grammar, "matcher"):  # xgrammar
        return list(grammar.matcher.stop_token_ids)
    if hasattr(grammar, "ll_tokenizer"):  # guidance
        return [grammar.ll_tokenizer.eos_token]
    return [request.sampling_params.eos_token_id]
