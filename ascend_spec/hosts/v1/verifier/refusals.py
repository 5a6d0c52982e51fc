"""What the verifier cannot honour. The host's samplers take such a launch, and such a request is
refused by name in the front end."""

from collections.abc import Iterator
from importlib.metadata import entry_points

from vllm.config import VllmConfig
from vllm.exceptions import VLLMValidationError
from vllm.sampling_params import SamplingParams
from vllm.v1.sample.logits_processor import LOGITSPROCS_GROUP

from ascend_spec.hosts.common import adapter
from ascend_spec.hosts.common.support import Rule, causes


def we_verify(config: VllmConfig) -> bool:
    """Whoever drafts. The faults that the verifier corrects are all of speculation."""
    if config.speculative_config is None or adapter.load("support").chip() == "310P":
        return False
    return not causes(verifier_limits(config))


def verifier_limits(config: VllmConfig) -> Iterator[Rule]:
    model, settings = config.model_config, config.additional_config
    yield model.logits_processors, "--logits-processors"
    for installed in entry_points(group=LOGITSPROCS_GROUP):
        yield True, f"the installed logits processor {installed.name} ({installed.value})"
    yield model.use_fp64_gumbel, "--use-fp64-gumbel"
    yield settings.get("enable_reduce_sample"), "enable_reduce_sample"
    yield config.speculative_config.draft_sample_method != "greedy", "probabilistic drafts"
    yield config.parallel_config.pipeline_parallel_size > 1, "--pipeline-parallel-size above 1"
    for name in ("enable_block_verify", "enable_entropy_verify"):
        yield (settings.get("rejection_sampler_config") or {}).get(name), name


def check_request(params: SamplingParams, vocab: int) -> None:
    for name, cause in _request_causes(params, vocab):
        raise VLLMValidationError(f"{name} {cause}.", parameter=name)


def _request_causes(params: SamplingParams, vocab: int) -> Iterator[tuple[str, str]]:
    if params.thinking_token_budget is not None:
        yield "thinking_token_budget", "is not supported: vllm-ascend does not enforce it"
    if params.seed is not None and not -(2**63) <= params.seed <= 2**64 - params.n:
        yield "seed", f"must fit in 64 bits, got {params.seed}"
    # vLLM holds these to the tokenizer, which may be absent, or larger than the model.
    if outside := [token for token in params.allowed_token_ids or () if not 0 <= token < vocab]:
        yield "allowed_token_ids", f"holds {outside[0]}, but the model has {vocab} tokens"
