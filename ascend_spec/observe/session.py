"""The one engine of a child process. It is stepped from here, so that batches are repeatable."""

import time
from collections.abc import Callable
from typing import Any

from vllm import LLMEngine, SamplingParams
from vllm.sampling_params import RequestOutputKind
from vllm.tokenizers import cached_tokenizer_from_config

from ascend_spec.config import Options
from ascend_spec.hosts.common.wrapping import around
from ascend_spec.observe.arguments import engine_arguments, wants_graphs
from ascend_spec.observe.runs import Completion, CouldNotRun, Launch, Prepared, Prompt

_engine: Any = None
_completions: list[Completion] = []


def prepare(launch: Launch, prompts: list[Prompt], max_tokens: int) -> Prepared:
    """Checks the launch and the prompts, and starts nothing."""
    arguments = engine_arguments(launch)
    graphs = wants_graphs(arguments)
    config = arguments.create_engine_config()
    model = config.model_config
    tokenizer = cached_tokenizer_from_config(model)
    encoded = [_encode(tokenizer, prompt) for prompt in prompts]
    for prompt, ids in zip(prompts, encoded, strict=True):
        prompt.check_fits(len(ids), max_tokens, model.max_model_len)
    dtype = str(model.dtype).removeprefix("torch.")
    window = Options.parse(config.additional_config).draft_window
    return Prepared(encoded, dtype, model.max_model_len, graphs, window)


def _encode(tokenizer: Any, prompt: Prompt) -> list[int]:
    if tokenizer.chat_template:
        options = {"add_generation_prompt": True, "tokenize": True, "return_dict": False}
        try:
            return tokenizer.apply_chat_template(prompt.messages, **options)
        except Exception as error:  # a template raises whatever its author chose
            raise CouldNotRun(f"{prompt.place}: the chat template refuses it: {error}") from None
    if prompt.bare_text is None:
        raise CouldNotRun(f"{prompt.place}: a conversation, but the model has no chat template.")
    return tokenizer.encode(prompt.bare_text)


def start(launch: Launch) -> None:
    global _engine
    _engine = LLMEngine.from_engine_args(engine_arguments(launch))
    around(_scheduler(), "make_spec_decoding_stats", _note_acceptance)


def stop() -> None:
    if _engine is not None:
        _engine.engine_core.shutdown()


def ask_workers(method: str, *args: Any) -> list[Any]:
    return _engine.collective_rpc(method, args=args)


def _scheduler() -> Any:
    return _engine.engine_core.engine_core.scheduler


def _note_acceptance(stock: Callable[..., Any], stats: Any, **step: Any) -> Any:
    """The very counts that /metrics adds up."""
    name = step["request_id"]
    context = _scheduler().requests[name].num_tokens
    _completions[int(name.partition("-")[0])].steps.append((context, step["num_accepted_tokens"]))
    return stock(stats, **step)


def submit(prompts: list[list[int]], sampling: dict[str, Any]) -> None:
    _engine.reset_prefix_cache()
    _completions[:] = [Completion() for _ in prompts]
    for index, ids in enumerate(prompts):
        params = SamplingParams(temperature=0, output_kind=RequestOutputKind.DELTA, **sampling)
        _engine.add_request(str(index), {"prompt_token_ids": ids}, params)


def _step() -> None:
    for result in _engine.step():
        completion, gained = _completions[int(result.request_id)], result.outputs[0]
        completion.tokens += gained.token_ids
        completion.text += gained.text
        for top in gained.logprobs or ():
            best, second = sorted((entry.logprob for entry in top.values()), reverse=True)[:2]
            completion.margins.append(best - second)


def _tokens_so_far() -> int:
    return sum(len(completion.tokens) for completion in _completions)


def advance(seconds: float) -> tuple[int, bool]:
    """Returns the tokens generated so far, and whether any request is unfinished."""
    deadline = time.monotonic() + seconds
    while _engine.has_unfinished_requests() and time.monotonic() < deadline:
        _step()
    return _tokens_so_far(), _engine.has_unfinished_requests()


def completions() -> list[Completion]:
    _engine.abort_request([str(index) for index in range(len(_completions))])
    for _ in range(2):  # async scheduling leaves a step in flight
        _engine.step()
    return _completions


def time_decoding(tokens_each: int, count_costs: bool) -> tuple[int, float]:
    """Tokens and seconds, from when every request is decoding until they have that many more."""

    def step_until(done: Callable[[], bool]) -> None:
        while not done():
            if _engine.get_num_unfinished_requests() < len(_completions):
                raise CouldNotRun("A request ended while it was timed: raise --max-model-len.")
            _step()

    step_until(lambda: all(len(completion.tokens) > 1 for completion in _completions))
    ask_workers("start_metering", count_costs)
    first, start = _tokens_so_far(), time.perf_counter()
    step_until(lambda: _tokens_so_far() - first >= tokens_each * len(_completions))
    seconds = time.perf_counter() - start
    if any(request.num_preemptions for request in _scheduler().requests.values()):
        raise CouldNotRun("The KV cache cannot hold this batch: lower --batches or --contexts.")
    return _tokens_so_far() - first, seconds
