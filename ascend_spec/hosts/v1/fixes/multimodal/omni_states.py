"""vllm-ascend's recipes give Qwen3-Omni an EAGLE3 draft, but its model hands over no states.

Its text model is Qwen3-VL-MoE's without the lines that collect them, so it borrows that forward
pass. The model is compiled as it is built, so the classes change, and not one engine's objects. An
engine that asks for no states computes what it did before.
"""

from ascend_spec.hosts.common import traits
from ascend_spec.hosts.v1.host_types import Worker

RELIES_ON = (
    "vllm.model_executor.models.qwen3_omni_moe_thinker:Qwen3MoeLLMModel.forward",
    "vllm.model_executor.models.qwen3_vl_moe:Qwen3MoeLLMModel.forward",
)

_EAGLE3_INTERFACE = (
    "supports_eagle3",
    "has_own_lm_head",
    "has_own_embed_tokens",
    "set_aux_hidden_state_layers",
    "get_eagle3_default_aux_hidden_state_layers",
)

is_needed = traits.is_omni


def apply_to_worker(worker: Worker) -> None:
    config = worker.vllm_config.model_config.hf_config
    from vllm.model_executor.models import qwen3_omni_moe_thinker as omni
    from vllm.model_executor.models import qwen3_vl_moe
    from vllm.model_executor.models.interfaces import SupportsEagle3

    omni.Qwen3MoeLLMModel.forward = qwen3_vl_moe.Qwen3MoeLLMModel.forward  # type: ignore[assignment, method-assign]
    for name in _EAGLE3_INTERFACE:
        setattr(
            omni.Qwen3OmniMoeThinkerForConditionalGeneration, name, getattr(SupportsEagle3, name)
        )
    # The host's loading of a draft reads it under this name.
    config.thinker_config.image_token_index = config.thinker_config.image_token_id
