"""vLLM's own features."""

from collections.abc import Iterator

from vllm.config import VllmConfig

from ascend_spec.hosts.v1.support import Rule


def rules(config: VllmConfig) -> Iterator[Rule]:
    model = config.model_config
    yield model.enable_prompt_embeds, "--enable-prompt-embeds"
    yield model.enable_sleep_mode, "--enable-sleep-mode"
    yield config.lora_config, "--enable-lora"
