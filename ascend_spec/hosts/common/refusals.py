"""How an adapter refuses a launch. Each refusal names the cause and the way out."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain

from vllm.config import VllmConfig

from ascend_spec import families
from ascend_spec.config import MAX_POSITIONS, UnsupportedSetup

OTHER_METHODS_KEYS = ("prompt_lookup_", "suffix_decoding_")

Rule = tuple[object, str]  # (is violated, what to tell the user)


def check_speculative_keys(given: Iterable[str]) -> None:
    """On the user's own keys, because vLLM overwrites some of these without a word."""
    for key in given:
        if key.startswith(OTHER_METHODS_KEYS):
            raise UnsupportedSetup(
                f"{key} belongs to a speculative method that ascend-spec does not run: leave it "
                "out, or switch the plugin off."
            )


def speculation_rules(config: VllmConfig, only_values: Mapping[str, object]) -> Iterator[Rule]:
    """`only_values` has the speculative options of which we support one value."""
    spec = config.speculative_config
    yield (
        spec.num_speculative_tokens > MAX_POSITIONS,
        f"num_speculative_tokens={spec.num_speculative_tokens}: the limit is {MAX_POSITIONS}",
    )
    for name, supported in only_values.items():
        value = getattr(spec, name)
        yield value != supported, f"{name}={value!r} in the speculative config: leave it out"


def _shared_rules(config: VllmConfig) -> Iterator[Rule]:
    model = config.model_config
    rotary = getattr(model.hf_text_config, "rope_parameters", None) or {}
    yield (
        model.use_mla and rotary.get("truncate") is False,
        'YaRN with "truncate": false for an MLA target, which the host would ignore: leave it out',
    )
    yield (
        model.get_sliding_window() == 1,
        "a sliding window of one token, which the host cannot tell from none",
    )


def check_rules(config: VllmConfig, rules: Callable[[VllmConfig], Iterable[Rule]]) -> None:
    """`rules` may rely on a speculative config with one of our methods."""
    speculative = config.speculative_config
    if speculative is None or speculative.method not in families.methods():
        found = f"method {speculative.method!r}" if speculative else "none"
        raise UnsupportedSetup(
            f"ascend-spec needs a --speculative-config whose method is one of "
            f"{families.methods()}; found {found}."
        )
    if causes := [
        cause for violated, cause in chain(_shared_rules(config), rules(config)) if violated
    ]:
        raise UnsupportedSetup(
            "ascend-spec does not support:\n"
            + "".join(f"  - {cause}\n" for cause in causes)
            + "Change that, or switch the plugin off to use the stock drafter."
        )
