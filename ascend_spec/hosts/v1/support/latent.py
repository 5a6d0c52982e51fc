"""Multi-head latent attention (MLA)."""

from collections.abc import Iterator

from vllm.config import VllmConfig

from ascend_spec.checkpoint.formats import DraftConfig
from ascend_spec.hosts.common import traits
from ascend_spec.hosts.common.support import Rule


def limits(config: VllmConfig) -> Iterator[Rule]:
    if not config.model_config.use_mla:
        draft = config.speculative_config.draft_model_config.hf_config
        yield getattr(draft, "kv_lora_rank", None), "a draft with MLA for a target without it"
        return
    transfer = config.kv_transfer_config
    yield (  # elsewhere the host keeps such a checkpoint's cache in the model's type
        getattr(config.quant_config, "enable_fa_quant", False)
        and transfer is not None
        and not transfer.is_kv_producer,
        "a decode node with an 8-bit MLA cache (fa_quant_type)",
    )


def refusals(config: VllmConfig) -> Iterator[Rule]:
    if not config.model_config.use_mla:
        return
    if getattr(config.speculative_config, "method", None) == "eagle3":
        yield from _rules_of_eagle3(config)
    yield (  # in DeepseekV2DecoderLayer.forward
        str(config.model_config.dtype) == "torch.float16"
        and getattr(config.model_config.hf_text_config, "routed_scaling_factor", 1) != 1,
        "float16 for an MLA target with a routed_scaling_factor, since vLLM then rescales only "
        "some of its states: pass --dtype bfloat16",
    )
    parallel = config.parallel_config
    heads = config.model_config.get_num_attention_heads(parallel)
    heads *= parallel.decode_context_parallel_size
    yield (  # only the unsharded backend pads them
        traits.splits_context(config) and heads.bit_count() > 1,
        f"context parallelism with {heads} MLA heads on a rank: attention needs a power of two",
    )


def _rules_of_eagle3(config: VllmConfig) -> Iterator[Rule]:
    target = config.model_config
    draft = DraftConfig(config.speculative_config.draft_model_config.hf_config.to_dict())
    depth = target.hf_text_config.num_hidden_layers
    yield (  # DeepseekV2Model.forward adds a residual, of which layer 0 has none, before each layer
        {0, depth} & set(draft.layer_ids(depth)),
        f"a draft that reads the target's layers {draft.layer_ids(depth)}: vLLM's MLA models hand "
        f"over only the inputs of layers 1 to {depth - 1}",
    )
