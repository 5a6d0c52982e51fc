"""The front end admits some requests that the engine cannot serve. Here they get HTTP 400.

A prompt's ids are held only to the larger of the model's vocabulary and the tokenizer's, and some
routes let negative ones by. The worker indexes its embedding with them. An empty grammar is not
checked at all.
"""

from collections.abc import Callable

from vllm.engine.protocol import EngineClient
from vllm.exceptions import VLLMValidationError
from vllm.inputs import SingletonInput
from vllm.sampling_params import SamplingParams

from ascend_spec.hosts.common.wrapping import around

RELIES_ON = (
    "vllm.v1.engine.input_processor:InputProcessor._validate_params",
    "vllm.v1.engine.input_processor:InputProcessor._validate_model_input",
)


def apply_to_client(engine: EngineClient) -> None:
    model = engine.model_config
    vocab = model.get_vocab_size()

    def check_prompt(stock: Callable[..., None], prompt: SingletonInput, prompt_type: str) -> None:
        if prompt["type"] == "multimodal" and not model.is_multimodal_model:
            raise _refusal("features", "are for a multimodal model, and this one reads only text")
        stock(prompt, prompt_type)
        ids = prompt.get("prompt_token_ids") or [0]
        for token in (min(ids), max(ids)):
            if not 0 <= token < vocab:
                raise _refusal("prompt", f"holds the id {token}, but the model has {vocab} tokens")

    around(engine.input_processor, "_validate_model_input", check_prompt)
    around(engine.input_processor, "_validate_params", _check_parameters)


def _check_parameters(stock: Callable[..., None], params: object, tasks: object) -> None:
    stock(params, tasks)
    if not isinstance(params, SamplingParams):
        return
    if params.prompt_logprobs is not None and not params.skip_reading_prefix_cache:
        # The logprobs of the cached tokens would be whatever their memory last held.
        raise _refusal("skip_reading_prefix_cache", "cannot be false with prompt_logprobs")
    if any(word.isspace() for word in params.bad_words):  # stripped, it has no tokens
        raise _refusal("bad_words", "cannot hold a word of white space alone")
    grammar = params.structured_outputs
    if grammar and (grammar.json_object is False or "" in (grammar.json, grammar.structural_tag)):
        raise _refusal("structured_outputs", "names no grammar: leave it out")


def _refusal(parameter: str, cause: str) -> VLLMValidationError:
    return VLLMValidationError(f"{parameter} {cause}.", parameter=parameter)
