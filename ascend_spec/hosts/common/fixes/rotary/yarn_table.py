"""With YaRN, the host's angles are not those of transformers, with which the model was made.

It has another default for `truncate`, and 0.23 ignores `attention_factor` and `mscale`. With M-RoPE
it lengthens the table for videos, and then takes that length for the original context.
"""

from collections.abc import Callable, Iterator
from typing import Any

from vllm.config import ModelConfig, VllmConfig
from vllm.model_executor.layers.rotary_embedding import MRotaryEmbedding

from ascend_spec.checkpoint.rotary import rotary_kind, yarn_as_trained, yarn_turns
from ascend_spec.hosts.common.wrapping import around
from ascend_spec_graph.patching import temporarily

RELIES_ON = (
    "vllm.model_executor.layers.rotary_embedding:get_rope",
    "vllm.model_executor.layers.rotary_embedding.mrope:MRotaryEmbedding.__init__",
    "vllm.model_executor.layers.rotary_embedding.yarn_scaling_rope:YaRNScalingRotaryEmbedding._compute_inv_freq",
    "vllm_ascend.worker.worker:NPUWorker.load_model",
)

_ROOM_FOR_VIDEOS = 4  # times the context. 0.35 lets a model choose


def is_needed(config: VllmConfig) -> bool:
    draft = getattr(config.speculative_config, "draft_model_config", None)
    return any(any(_with_yarn(model)) for model in (config.model_config, draft) if model)


def apply_to_worker(worker: Any) -> None:
    """The draft's family completes the draft's own config."""
    target = worker.vllm_config.model_config
    for parameters in _with_yarn(target):
        parameters.update(yarn_as_trained(parameters, target.use_mla))
    around(worker, "load_model", _load)


def _with_yarn(model: ModelConfig) -> Iterator[dict[str, Any]]:
    """Some models have parameters for each kind of layer."""
    whole = getattr(model.hf_text_config, "rope_parameters", None) or {}
    for parameters in (whole, *whole.values()):
        if isinstance(parameters, dict) and rotary_kind(parameters) == "yarn":
            yield parameters


def _load(stock: Callable[..., None], *args: object, **kwargs: object) -> None:
    build = MRotaryEmbedding.__init__

    def with_original_turns(table: MRotaryEmbedding, *sizes: Any, **named: Any) -> None:
        if named.get("scaling_factor"):
            named |= yarn_turns(named, named.get("positions_factor", _ROOM_FOR_VIDEOS))
        build(table, *sizes, **named)

    with temporarily(MRotaryEmbedding, "__init__", with_original_turns):
        stock(*args, **kwargs)
