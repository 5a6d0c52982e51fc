"""EAGLE3 whose layer has DeepSeek's latent attention, as drafts for Kimi-K2 have."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from ascend_spec.checkpoint.formats import DraftConfig
from ascend_spec.checkpoint.rotary import rotary_kind
from ascend_spec.checkpoint.rules import Finding, Pair
from ascend_spec.families.eagle3 import Eagle3

if TYPE_CHECKING:
    from transformers import PretrainedConfig

_SIZES = ("q_lora_rank", "qk_nope_head_dim", "v_head_dim")
_FIXED_BY_THE_OPS = {"kv_lora_rank": 512, "qk_rope_head_dim": 64}


class Eagle3Mla(Eagle3):
    architectures = ("Eagle3DeepseekV2ForCausalLM", "Eagle3DeepseekV3ForCausalLM")
    has_latents = True

    @classmethod
    def findings(cls, pair: Pair) -> Iterator[Finding]:
        faults = [Finding("fatal", "config", message) for message in _faults(pair.config)]
        yield from faults or super().findings(pair)

    @classmethod
    def attention_shapes(cls, config: DraftConfig, inputs: int) -> dict[str, tuple[int, ...]]:
        heads, (query, plain, value) = config.get("num_attention_heads"), map(config.get, _SIZES)
        latent, rotary = _FIXED_BY_THE_OPS.values()
        return {
            "q_a_proj": (query, inputs),
            "q_a_layernorm": (query,),
            "q_b_proj": (heads * (plain + rotary), query),
            "kv_a_proj_with_mqa": (latent + rotary, inputs),
            "kv_a_layernorm": (latent,),
            "kv_b_proj": (heads * (plain + value), latent),
            "o_proj": (config.get("hidden_size"), heads * value),
        }

    @classmethod
    def complete_config(cls, config: "PretrainedConfig", stored: DraftConfig, context: int) -> None:
        """vLLM gives this model YaRN whatever its config says. A factor of 1 is no scaling."""
        super().complete_config(config, stored, context)
        if rotary_kind(stored.rotary) == "default":
            length = config.max_position_embeddings
            config.rope_parameters |= {"factor": 1.0, "original_max_position_embeddings": length}

    @property
    def state_width(self) -> int:
        return self.model.model.fc.input_size


FAMILY = Eagle3Mla


def _faults(config: DraftConfig) -> Iterator[str]:
    if config.get("model_type") in ("deepseek_v3", "deepseek_v32"):
        yield 'vLLM takes a draft of this model_type for an MTP layer: write "kimi_k2".'
    for key in _SIZES:
        if type(value := config.get(key)) is not int or value < 1:
            yield f"Set {key} to a positive integer. It is {value!r}."
    for key, size in _FIXED_BY_THE_OPS.items():
        if config.get(key) != size:
            yield f"{key} is {config.get(key)!r}, but the NPU's MLA ops take only {size}."
    if (kind := rotary_kind(config.rotary)) not in ("default", "yarn"):
        yield f"vLLM would read {kind} rotary scaling as YaRN: use a draft with YaRN or with none."
    options = config.values | config.eagle_config | dict(config.rotary or {})
    ignored = [key for key in ("norm_before_fc", "attention_bias", "mlp_bias") if options.get(key)]
    ignored += [
        key
        for key in ("use_aux_hidden_state", "rope_interleave", "truncate")
        if options.get(key) is False
    ]
    for key in ignored:
        yield f"vLLM ignores {key}={options[key]} in a draft with MLA: use a draft without it."
