"""Under FlashComm, the embedding of a multimodal model's draft gives every row, not a rank's share.

The host tells the compiler that it gives a share, so Qwen3.5's MTP layer does not compile from
token ids. vLLM's own embedding does the same work, and is traced rightly.
"""

from functools import partial

from vllm.config import VllmConfig
from vllm.model_executor.layers.vocab_parallel_embedding import VocabParallelEmbedding
from vllm_ascend.utils import enable_sp

from ascend_spec.hosts.common import traits, who_drafts
from ascend_spec.hosts.v1.host_types import Runner

RELIES_ON = (
    "vllm_ascend.ops.register_custom_ops:_maybe_pad_and_reduce_fake",
    "vllm_ascend.ops.register_custom_ops:_maybe_pad_and_reduce_impl",
)


def is_needed(config: VllmConfig) -> bool:
    return (
        traits.has_states(config)
        and config.model_config.is_multimodal_model
        and enable_sp(config)
        and who_drafts.we_do(config)
    )


def apply_to_models(runner: Runner) -> None:
    draft = runner.drafter.model.model
    draft.embed_input_ids = partial(VocabParallelEmbedding.forward, draft.embed_tokens)
