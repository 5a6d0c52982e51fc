"""Without --quantization, the host finds the target's format too late to tell its MTP layer.

vLLM then expects every norm of that layer to store the bias that the host has given it. A sparse
model's indexer always brings such biases about, so the launch stops.
"""

from vllm.config import VllmConfig

from ascend_spec.hosts.v2.host_types import Worker

RELIES_ON = (
    "vllm.model_executor.model_loader.default_loader:DefaultModelLoader.load_weights",
    "vllm_ascend.ops.layernorm:_quant_description_has_norm_bias",
)
WITHOUT_IT = "A quantised MTP layer may need --quantization ascend."


def is_needed(config: VllmConfig) -> bool:
    spec, target = config.speculative_config, config.model_config
    if spec is None or spec.method != "mtp" or target.quantization != "ascend":
        return False
    return spec.draft_model_config.model == target.model


def apply_to_worker(worker: Worker) -> None:
    draft = worker.vllm_config.speculative_config.draft_model_config
    draft.quantization = draft.quantization or "ascend"
