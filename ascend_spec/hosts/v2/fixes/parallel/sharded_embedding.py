"""Llama does not start under PCP, which by default shards the embedding and the head.

vLLM runs Llama and Qwen2 through transformers' own code, whose ids are [1, tokens]. The sharded
embedding takes their first size for the number of tokens. Here it gets them in one dimension.

With --enable-prompt-embeds, a rank that has no token skips the embedding's collective, unless the
model can be told its padded size. Those models cannot, so here they learn to.
"""

from collections.abc import Callable
from functools import partial

from torch import Tensor
from vllm.model_executor.layers.vocab_parallel_embedding import VocabParallelEmbedding

from ascend_spec.config import UnsupportedSetup
from ascend_spec.hosts.common import traits
from ascend_spec.hosts.common.wrapping import around
from ascend_spec.hosts.v2.host_types import Runner

RELIES_ON = (
    "vllm_ascend.ops.vocab_parallel_embedding:AscendVocabParallelEmbedding._forward_with_token_exchange",
    "vllm_ascend.worker.v2.model_states.default:AscendModelState.prepare_inputs_embeds",
)

is_needed = traits.splits_prompts


def apply_to_models(runner: Runner) -> None:
    model, exchanging = runner.model_state.model, []
    for layer in runner.model.modules():
        if isinstance(layer, VocabParallelEmbedding):
            _check_tied_shards(layer)
            if getattr(layer, "token_exchange_group", None) is not None:
                around(layer, "_forward_with_token_exchange", _embed_flat)
                exchanging.append(layer)
    takes_embeddings = runner.model_config.enable_prompt_embeds
    if takes_embeddings and exchanging and not hasattr(model, "set_embedding_num_tokens_padded"):
        model.set_embedding_num_tokens_padded = partial(_tell_padded_size, exchanging)


def _tell_padded_size(layers: list[VocabParallelEmbedding], rows: int) -> None:
    for layer in layers:
        layer.set_embedding_num_tokens_padded(rows)  # type: ignore[operator]


def _embed_flat(stock: Callable[[Tensor], Tensor], ids: Tensor) -> Tensor:
    rows = stock(ids.flatten())
    return rows.view(*ids.shape, rows.shape[-1])  # not -1, since a rank may have no token


def _check_tied_shards(layer: VocabParallelEmbedding) -> None:
    """The host shards by a layer's name, and some models give their embedding none."""
    weight = getattr(layer, "weight", None)
    if weight is not None and layer.num_embeddings_per_partition not in weight.shape:
        raise UnsupportedSetup(
            "Under PCP the host shards this model's head, but not the embedding that it is tied to. "
            'Add "enable_pcp_embedding_lmhead_weight_sharding": false to --additional-config.'
        )
