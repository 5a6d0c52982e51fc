"""What the verifier cannot honour. The front end refuses it by name, so it reaches no worker."""

from collections.abc import Iterator
from importlib.metadata import entry_points

from vllm.config import VllmConfig
from vllm.exceptions import VLLMValidationError
from vllm.sampling_params import SamplingParams
from vllm.v1.sample.logits_processor import LOGITSPROCS_GROUP

from ascend_spec.config import UnsupportedSetup


def check_launch(config: VllmConfig) -> None:
    if causes := list(_launch_causes(config)):
        raise UnsupportedSetup(
            "ascend-spec does not support:\n"
            + "".join(f"  - {cause}\n" for cause in causes)
            + "Change that, or switch the plugin off."
        )


def _launch_causes(config: VllmConfig) -> Iterator[str]:
    if config.model_config.logits_processors:
        yield "--logits-processors: a custom processor cannot be applied at drafted positions"
    for installed in entry_points(group=LOGITSPROCS_GROUP):
        yield (
            f"the installed logits processor {installed.name} ({installed.value}), which cannot be "
            "applied at drafted positions: uninstall it"
        )
    if config.model_config.use_fp64_gumbel:
        yield "--use-fp64-gumbel: tokens are drawn without Gumbel noise"
    lossy = config.additional_config.get("rejection_sampler_config") or {}
    for name in ("enable_block_verify", "enable_entropy_verify"):
        if lossy.get(name):
            yield f"{name}: a draft is accepted only if it is the token that the target draws"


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
