"""No draft runs on a weight that its checkpoint did not give.

vLLM's own check passes over every linear layer, expert and head, and over all of a quantised model
or an EAGLE draft. So the values that reach each parameter are counted as the draft loads.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from vllm.config import VllmConfig
from vllm.logger import logger
from vllm.model_executor.layers.layernorm import RMSNorm
from vllm.model_executor.layers.vocab_parallel_embedding import (
    ParallelLMHead,
    VocabParallelEmbedding,
)
from vllm.model_executor.model_loader import base_loader

from ascend_spec.checkpoint.quantised import is_rotated
from ascend_spec.config import UnsupportedSetup
from ascend_spec.hosts.common import rotated, traits
from ascend_spec.hosts.common.wrapping import around
from ascend_spec_graph.patching import temporarily

_MATRICES = ("weight", "w13_weight", "w2_weight")
_NAMED_IN_FULL = 8


def load_watched(config: VllmConfig, load: Callable[[], nn.Module], target: nn.Module) -> nn.Module:
    """`load` gives the draft.

    A pipeline's last stage and a block draft get the target's tables in ways of the host's own.
    """
    if config.parallel_config.pipeline_parallel_size > 1 or traits.drafts_blocks(config):
        return load()
    loading = DraftLoading(config)
    with loading.watching():
        draft = load()
    loading.finish(draft, target)
    return draft


class DraftLoading:
    """Load the draft within `watching`. Call `finish` once the host has shared what it will."""

    def __init__(self, config: VllmConfig) -> None:
        self._config = config
        self._lacking: dict[nn.Module, list[str]] = {}

    @contextmanager
    def watching(self) -> Iterator[None]:
        """A load format that goes round the model's `load_weights`, such as dummy, is not seen."""
        build = base_loader.initialize_model

        def build_watched(*args: object, **kwargs: object) -> nn.Module:
            draft = build(*args, **kwargs)
            around(draft, "load_weights", partial(self._load, draft))
            return draft

        with temporarily(base_loader, "initialize_model", build_watched):
            yield

    def _load(
        self, draft: nn.Module, stock: Callable[..., Any], weights: rotated.Weights
    ) -> object:
        del draft.load_weights  # a later update of the weights may be a partial one
        places: dict[Tensor, int] = {own: _storage(own) for own in draft.parameters()}
        if rotated.rotation(self._config):
            weights = rotated.with_norms_in_fc(weights)
        with _CountWrites() as writes:
            reported = stock(weights)

        def is_loaded(name: str, parameter: Tensor) -> bool:
            if written := writes.by_storage[_storage(parameter)]:
                return written >= parameter.numel()
            is_replaced = _storage(parameter) != places.get(parameter)
            return is_replaced or parameter.is_meta or name in (reported or ())

        loaded = {own for name, own in draft.named_parameters() if is_loaded(name, own)}
        begun = {own for own in draft.parameters() if writes.by_storage[_storage(own)]}
        self._lacking = {m: names for m in draft.modules() if (names := _lacks(m, loaded, begun))}
        return reported

    def finish(self, draft: nn.Module, target: nn.Module) -> None:
        self._borrow_tables(draft, target)
        targets = set(target.parameters())
        lacking = [
            f"{path}.{name}"
            for path, module in draft.named_modules()
            for name in self._lacking.get(module, ())
            if getattr(module, name, None) not in targets
        ]
        self._lacking = {}  # or it would keep the empty tables that have been replaced
        if lacking:
            more = len(lacking) - _NAMED_IN_FULL
            raise UnsupportedSetup(
                f"The draft {self._config.speculative_config.draft_model_config.model} lacks all "
                f"or part of {', '.join(lacking[:_NAMED_IN_FULL])}"
                f"{f' and {more} more' * (more > 0)}. Use a checkpoint that is complete."
            )

    def _borrow_tables(self, draft: nn.Module, target: nn.Module) -> None:
        """A draft that stores no head or no embedding was trained with the target's."""
        if is_rotated(getattr(self._config.quant_config, "quant_description", {})):
            return  # those are no longer the ones that it was trained with
        language: Any = getattr(target, "get_language_model", lambda: target)()
        for path, table in list(draft.named_modules(remove_duplicate=False)):
            if isinstance(table, VocabParallelEmbedding) and table in self._lacking:
                is_head = isinstance(table, ParallelLMHead)
                theirs = language.lm_head if is_head else language.model.embed_tokens
                if isinstance(theirs, VocabParallelEmbedding) and _shape(theirs) == _shape(table):
                    draft.set_submodule(path, theirs)
                    logger.info("The draft stores no %s, and uses the target's.", path)


def _lacks(module: nn.Module, loaded: Collection[Tensor], begun: Collection[Tensor]) -> list[str]:
    """Those of its own parameters that were not loaded, and have no sound default."""
    own = dict(module.named_parameters(recurse=False))
    absent = [name for name, value in own.items() if value.numel() and value not in loaded]
    method = getattr(module, "quant_method", None)
    if method is not None and "Unquantized" not in type(method).__name__:
        # Which scales and offsets are stored depends on the scheme, but a matrix needs some scale.
        scales = [name for name in own if "scale" in name and own.keys() & _MATRICES]
        needed = {*_MATRICES, *(scales if set(absent).issuperset(scales) else ())}
        return [name for name in absent if name in needed or own[name] in begun]
    # The host gives every norm of a quantised model a bias of zeros. Without d2t, no id is moved.
    optional = "bias" if isinstance(module, RMSNorm) else "draft_id_to_target_id"
    return [name for name in absent if name != optional]


def _shape(table: VocabParallelEmbedding) -> tuple[int, int]:
    return table.org_vocab_size, table.embedding_dim


def _storage(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


class _CountWrites(TorchFunctionMode):
    """A fused parameter is written in parts, through views."""

    def __init__(self) -> None:
        self.by_storage = Counter[int]()

    def __torch_function__(
        self,
        function: Callable[..., object],
        types: object,
        args: tuple = (),
        kwargs: dict | None = None,
    ) -> object:
        if function in (Tensor.copy_, Tensor.fill_, Tensor.zero_, Tensor.__setitem__):
            written = args[0][args[1]] if function is Tensor.__setitem__ else args[0]
            self.by_storage[_storage(args[0])] += written.numel()
        return function(*args, **(kwargs or {}))
