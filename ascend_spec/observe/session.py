"""The one engine of a child process. It is stepped from here, so that batches are repeatable."""

import copy
import signal
import time
from collections import Counter
from collections.abc import Callable
from itertools import pairwise
from typing import Any

from vllm import SamplingParams
from vllm.config import ParallelConfig
from vllm.renderers import BaseRenderer, ChatParams, renderer_from_config
from vllm.renderers.hf import ChatTemplateResolutionError
from vllm.sampling_params import RequestOutputKind
from vllm.utils.network_utils import get_open_port
from vllm.v1.core.sched.scheduler import Scheduler

from ascend_spec.config import Options
from ascend_spec.hosts.common import adapter, engines, traits, who_drafts
from ascend_spec.observe import verdict
from ascend_spec.observe.arguments import engine_arguments, wants_graphs
from ascend_spec.observe.runs import (
    Completion,
    CouldNotRun,
    Launch,
    Prepared,
    Prompt,
    request_number,
)

engine: Any = None  # an LLMEngine, once started
deaths: list[str] = []  # a sentence for each worker that has died
_completions: dict[int, Completion] = {}  # by request number


judge_launch = verdict.judge


def prepare(launch: Launch, prompts: list[Prompt], max_tokens: int) -> Prepared:
    """Checks the launch and the prompts, and starts nothing."""
    arguments = engine_arguments(launch)
    graphs = wants_graphs(arguments)
    given_overrides = copy.deepcopy(arguments.hf_overrides)  # vLLM writes into them
    try:
        config = arguments.create_engine_config()
    except NotImplementedError as error:
        if launch.draft or "speculative method" not in str(error):
            raise
        raise CouldNotRun(
            f"{launch.model} has no MTP layer that vLLM knows: give --draft."
        ) from None
    model = config.model_config
    renderer = renderer_from_config(config)
    encoded = [_encode(renderer, prompt) for prompt in prompts]
    for prompt, ids in zip(prompts, encoded, strict=True):
        prompt.check_fits(len(ids), max_tokens, model.max_model_len)
    dtype = str(model.dtype).removeprefix("torch.")
    options = Options.parse(config.additional_config)
    decision = who_drafts.decide(config)
    return Prepared(
        encoded,
        dtype,
        model.max_model_len,
        graphs,
        options.draft_window,
        model.get_total_num_hidden_layers(),
        bool(model.quantization),
        given_overrides,  # type: ignore[arg-type]
        decision.limits,
        decision.positions,
        decision.is_exact,
        decision.options["adaptive"],
        traits.drafts_blocks(config) and options.wait_for_lengths is None,
    )


def _encode(renderer: BaseRenderer, prompt: Prompt) -> list[int]:
    """As a server does. Some models keep their template in a processor, or in vLLM's own code."""
    options = {"add_generation_prompt": True, "tools": prompt.tools or None}
    params = ChatParams(chat_template_kwargs=options | prompt.chat_template_kwargs)
    try:
        chat: Any
        _, chat = renderer.render_messages(copy.deepcopy(prompt.messages), params)  # type: ignore[arg-type]
    except ChatTemplateResolutionError:
        if prompt.bare_text is not None:
            return renderer.tokenizer.encode(prompt.bare_text)
        raise CouldNotRun(
            f"{prompt.place}: a chat request, but the model has no chat template."
        ) from None
    except Exception as error:  # a template raises whatever its author chose
        raise CouldNotRun(f"{prompt.place}: the chat template refuses it: {error}") from None
    if "prompt_token_ids" in chat:
        return chat["prompt_token_ids"]
    return renderer.tokenizer.encode(chat["prompt"], add_special_tokens=False)


def plan_ranks(launch: Launch) -> tuple[int, int]:
    """How many data-parallel ranks there are, and a port for them to meet at."""
    return engine_arguments(launch).data_parallel_size, get_open_port()


def start(launch: Launch, rank: int, port: int) -> None:
    global engine
    engine = engines.start_rank(engine_arguments(launch), rank, port)
    adapter.load("offline").on_acceptance(engine, _note_acceptance)
    engines.on_death(engine, _note_death)


def stop() -> None:
    if engine is not None:
        engine.engine_core.shutdown()


def ask_workers(method: str, *args: object) -> list[object]:
    return engine.collective_rpc(method, args=args)


def scheduler() -> Scheduler:
    return engines.scheduler(engine)


def _note_acceptance(name: str, context: int, accepted: int) -> None:
    _completions[request_number(name)].steps.append((context, accepted))


def _note_death(worker: str, exit_code: int) -> None:
    if exit_code == -signal.SIGKILL:
        deaths.append(f"{worker} was killed, as it is when the machine runs out of memory.")
    else:
        how = signal.Signals(-exit_code).name if exit_code < 0 else f"exit code {exit_code}"
        deaths.append(f"{worker} ended with {how}.")


def submit(prompts: dict[int, list[int]], sampling: dict[str, Any]) -> None:
    """A request's number is its seed, if it samples."""
    engine.reset_prefix_cache()
    _completions.clear()
    for number, ids in prompts.items():
        _completions[number] = Completion()
        own: dict[str, Any] = (
            {"seed": number} if sampling.get("temperature") else {"temperature": 0}
        )
        params = SamplingParams(output_kind=RequestOutputKind.DELTA, **sampling | own)
        engine.add_request(str(number), {"prompt_token_ids": ids}, params)


def _step() -> None:
    for result in engine.step():
        completion, gained = _completions[int(result.request_id)], result.outputs[0]
        completion.tokens += gained.token_ids
        completion.text += gained.text


def _on_any_rank(holds: bool) -> bool:
    """Ranks that share experts take every step together, so they decide together too."""
    if engine.dp_group is None:
        return holds
    return ParallelConfig.has_unfinished_dp(engine.dp_group, holds)


def _tokens_so_far() -> int:
    return sum(len(completion.tokens) for completion in _completions.values())


def advance(seconds: float) -> tuple[int, bool]:
    """Returns the tokens generated so far, and whether any request is unfinished."""
    deadline = time.monotonic() + seconds
    while unfinished := _on_any_rank(engine.get_num_unfinished_requests() > 0):
        if _on_any_rank(time.monotonic() > deadline):
            break
        _step()
    return _tokens_so_far(), unfinished


def completions() -> dict[int, Completion]:
    engine.abort_request([str(number) for number in _completions])
    for _ in range(2):  # async scheduling leaves a step in flight
        engine.step()
    return _completions


def pieces_of(tokens: list[int]) -> list[str]:
    """A character of several tokens goes with the last of them."""
    if (tokenizer := engine.renderer.tokenizer) is None:
        return []
    texts = [tokenizer.decode(tokens[:end]).rstrip("\ufffd") for end in range(len(tokens) + 1)]
    return [after[len(before) :] for before, after in pairwise(texts)]


def time_decoding(tokens_each: int, count_costs: bool) -> tuple[int, float, Counter[str]]:
    """Tokens, seconds and steps by K, from when all requests decode until they have enough more."""

    def step_until(done: Callable[[], bool]) -> None:
        while _on_any_rank(not done()):
            if engine.get_num_unfinished_requests() < len(_completions):
                raise CouldNotRun("A request ended while it was timed: raise --max-model-len.")
            _step()

    step_until(lambda: all(len(completion.tokens) > 1 for completion in _completions.values()))
    ask_workers("start_metering", count_costs)
    first, before, start = _tokens_so_far(), _steps_by_drafts(), time.perf_counter()
    step_until(lambda: _tokens_so_far() - first >= tokens_each * len(_completions))
    seconds = time.perf_counter() - start
    if any(request.num_preemptions for request in scheduler().requests.values()):
        raise CouldNotRun("The KV cache cannot hold this batch: lower --batches or --contexts.")
    return _tokens_so_far() - first, seconds, _steps_by_drafts() - before


def _steps_by_drafts() -> Counter[str]:
    """Empty if K is fixed."""
    pacing = getattr(engines.engine_core(engine), "ascend_spec_pacing", None)
    return Counter(pacing.report()["steps_by_drafts"] if pacing else {})
