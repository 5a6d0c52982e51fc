"""The fixes for launches, for an operator's calls and for the front end.

Each case passes with its fix, and shows the host's fault without it. When one of these stops
failing, drop that fix. On a host that does not get a fix, its case must pass as it is.
tests/differential meets most of them again, through a server.
"""

import asyncio
import importlib
import time
from contextlib import nullcontext
from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np
import pytest
from transformers import AutoTokenizer
from vllm.outputs import CompletionOutput, RequestOutput
from vllm.sampling_params import RequestOutputKind, SamplingParams, StructuredOutputsParams
from vllm.v1.engine import EngineCoreOutput, EngineCoreRequest, FinishReason
from vllm.v1.engine.output_processor import OutputProcessor, RequestOutputCollector
from vllm.v1.engine.parallel_sampling import ParentRequest
from vllm.v1.metrics.stats import IterationStats
from vllm.v1.outputs import LogprobsLists, LogprobsTensors

from ascend_spec.hosts.common import fixing
from ascend_spec.observe.runs import EngineFailed
from ascend_spec.reference.tiny_models import END_THINK, EOS, THINK, VOCAB
from tests.harness import lossless
from tests.harness.engine import RUNNER_V2, Request, Setup, run_in_child
from tests.harness.workloads import prompt

pytestmark = [pytest.mark.emulated, pytest.mark.xdist_group(__name__)]

only_on_0_23 = pytest.mark.skipif(RUNNER_V2, reason="runner_v2/ or differential/ has it for 0.35")


def of_this_host(*names):
    """Those of these fixes that it gets. The others are not imported."""
    paths = [path.with_suffix("") for path in fixing.FILES if path.stem in names]
    return [importlib.import_module(".".join(path.parts[-6:])) for path in paths]


def either_way(name):
    ways = {"with": True, "without": False} if of_this_host(name) else {"not_needed": True}
    return pytest.mark.parametrize("is_fixed", ways.values(), ids=ways)


def fails_unless(is_fixed, symptom=None, error=AssertionError):
    return nullcontext() if is_fixed else pytest.raises(error, match=symptom)


# The front end's own classes, fed by hand.


@pytest.fixture(scope="module")
def tokenizer(tiny_pair):
    return AutoTokenizer.from_pretrained(tiny_pair(Setup())[0])


SPLITTING = of_this_host("stop_strings", "stream_deltas")


def ids(text):
    return [ord(letter) - ord("!") for letter in text]


class FrontEnd:
    """One request, whose prompt is "PQ"."""

    def __init__(self, tokenizer, fixes, streamed=False, **sampling):
        stats = {"collect_stats" if RUNNER_V2 else "log_stats": True}
        self.output_processor = OutputProcessor(tokenizer, **stats)
        for fix in fixes:
            fix.apply_to_client(self)
        kind = RequestOutputKind.DELTA if streamed else RequestOutputKind.FINAL_ONLY
        params = SamplingParams(output_kind=kind, logprobs=0, **sampling)
        self._queue, self.stats, self._time = RequestOutputCollector(kind, "r"), IterationStats(), 0
        parent = ParentRequest(self._request("r", params))
        for index in range(params.n):
            child = self._request(*parent.get_child_info(index))
            self.output_processor.add_request(child, "PQ", parent, index, self._queue)

    @staticmethod
    def _request(name, params):
        unset = dict.fromkeys(["mm_features", "pooling_params", "lora_request", "cache_salt"])
        unset |= {"data_parallel_rank": None, "arrival_time": 0}
        return EngineCoreRequest(
            name, ids("PQ"), sampling_params=params, external_req_id="r", **unset
        )

    def step(self, tokens, choice=0, **fields):
        column = np.array(tokens)[:, None]
        logprobs = LogprobsLists(column, -column / 8, np.ones(len(tokens), dtype=int))
        output = EngineCoreOutput(f"{choice}_r", tokens, logprobs, routed_experts=column, **fields)
        self._time += 1
        self.output_processor.process_outputs([output], self._time, self.stats)

    def results(self):
        return list(iter(self._queue.get_nowait, None))


def answer(tokenizer, fixes, steps, ending, **request):
    """All that a client is told, however it is divided."""
    front = FrontEnd(tokenizer, fixes, **request)
    parts = []
    for text in steps:
        front.step(ids(text), **(ending if text == steps[-1] else {}))
        parts += [part for result in front.results() for part in result.outputs]
    return {
        "text": "".join(part.text for part in parts),
        "ids": [token for part in parts for token in part.token_ids],
        "logprobs": [top for part in parts for top in part.logprobs],
        "sum": parts[-1].cumulative_logprob,
        "experts": parts[-1].routed_experts.tolist(),
        "end": (parts[-1].finish_reason, parts[-1].stop_reason),
        # On 0.35 this metric, and nothing that a client sees, counts the tokens after a stop.
        "counted": None if RUNNER_V2 else front.stats.num_generation_tokens,
    }


@either_way("stop_strings")
@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    "sampling",
    [
        {"stop": ["c"]},
        {"stop": ["d", "b"]},
        {"stop": ["bcd", "c"], "include_stop_str_in_output": True},
        {"stop": ["ab"]},
        {"stop": ["b", "d"], "min_tokens": 2},
        {"stop": ["g"]},
    ],
    ids=str,
)
def test_stop_strings(tokenizer, is_fixed, streamed, sampling):
    request = {"streamed": streamed, **sampling}
    fixes = SPLITTING if is_fixed else []
    for ending in (
        {"finish_reason": FinishReason.LENGTH},
        {"finish_reason": FinishReason.STOP, "stop_reason": ids("h")[0]},
    ):
        wanted = answer(tokenizer, [], "abcdefgh", ending, **request)
        own = answer(tokenizer, fixes, ["a", "bcde", "fgh"], ending, **request)
        with fails_unless(is_fixed):
            assert own == wanted


def test_a_stop_that_never_comes_changes_nothing(tokenizer):
    ending = {"finish_reason": FinishReason.STOP, "stop_reason": ids("d")[0]}
    request = {"stop": ["d", "z"], "streamed": True}  # a stop token's text is not searched
    own = answer(tokenizer, SPLITTING, ["a", "bcd"], ending, **request)
    assert own == answer(tokenizer, [], "abcd", ending, **request)


def test_inter_token_latency_is_still_that_of_steps(tokenizer):
    front = FrontEnd(tokenizer, SPLITTING, streamed=True, stop=["z"])
    for text in ("a", "bcd", "ef"):
        front.step(ids(text))
    assert front.stats.inter_token_latencies_iter == [1, 1]


@only_on_0_23
@either_way("stream_deltas")
def test_stream_deltas_keep_the_text_before_a_marker(tokenizer, is_fixed):
    from vllm.reasoning.qwen3_reasoning_parser import Qwen3ReasoningParser

    front = FrontEnd(tokenizer, of_this_host("stream_deltas") * is_fixed, streamed=True)
    front.step([*ids("a"), THINK, *ids("b"), END_THINK])
    parse = Qwen3ReasoningParser(tokenizer).extract_reasoning_streaming
    deltas = [result.outputs[0] for result in front.results()]
    messages = [parse("", own.text, own.text, [], own.token_ids, own.token_ids) for own in deltas]
    with fails_unless(is_fixed):
        assert "".join(message.reasoning for message in messages if message) == "ab"


@either_way("stream_deltas")
def test_stream_deltas_give_each_choice_its_prompts_logprobs(tokenizer, is_fixed):
    """`echo` reads them from the first result that names the choice."""
    front = FrontEnd(
        tokenizer, of_this_host("stream_deltas") * is_fixed, True, n=3, prompt_logprobs=0
    )
    of_prompt = LogprobsTensors.empty_cpu(1, 1)
    of_prompt.logprob_token_ids.fill_(ids("Q")[0])
    front.step(ids("a"), new_prompt_logprobs_tensors=of_prompt)
    results = front.results()
    front.step(ids("bc"))  # the others were queued, and start a step later
    for choice in (1, 2):
        front.step(ids("a"), choice, new_prompt_logprobs_tensors=of_prompt)
    echoed = {}
    for result in results + front.results():
        for choice in result.outputs:
            echoed.setdefault(choice.index, len(result.prompt_logprobs))
    with fails_unless(is_fixed):
        assert echoed == {0: 2, 1: 2, 2: 2}


@only_on_0_23
@either_way("token_route_choices")
@pytest.mark.parametrize("streamed", [False, True])
def test_token_route_choices(is_fixed, streamed):
    from vllm.entrypoints.serve.disagg.protocol import GenerateRequest
    from vllm.entrypoints.serve.disagg.serving import ServingTokens

    async def one_choice_at_a_time(*request):
        for index in range(2):
            choice = CompletionOutput(index, "", [7 + index], None, None, finish_reason="length")
            yield RequestOutput("r", None, [1], None, [choice], finished=index == 1)

    engine = SimpleNamespace(generate=one_choice_at_a_time)
    if is_fixed:
        of_this_host("token_route_choices")[0].apply_to_client(engine)
    route = object.__new__(ServingTokens)
    route.enable_prompt_tokens_details = route.enable_log_outputs = False
    kind = RequestOutputKind.DELTA if streamed else RequestOutputKind.CUMULATIVE
    request = GenerateRequest(token_ids=[1], sampling_params=SamplingParams(n=2, output_kind=kind))
    results = engine.generate(None, request.sampling_params, "generate-tokens-r")
    arguments = (request, results, "r", "tiny", SimpleNamespace())

    async def reply():
        if streamed:
            return "".join([text async for text in route.serve_tokens_stream_generator(*arguments)])
        return (await route.serve_tokens_full_generator(*arguments)).model_dump_json()

    text = asyncio.run(reply())
    with fails_unless(is_fixed):
        assert [text.count(f'"token_ids":[{token}]') for token in (7, 8)] == [1, 1]


# Configs. vLLM keeps parts of them in globals, so they are made in a child.


def _config(arguments):
    from vllm import EngineArgs

    return EngineArgs(**arguments).create_engine_config()


def _arguments(pair, plugin=True, k=2, **changes):
    arguments = Setup(k=k, plugin=plugin).arguments(*pair) | {"max_num_batched_tokens": 4096}
    return arguments | {"compilation_config": {"cudagraph_mode": "FULL_DECODE_ONLY"}} | changes


def _errors_of_bad_input(arguments, is_fixed):
    from vllm.v1.engine.input_processor import InputProcessor

    config = _config(arguments)
    inputs = InputProcessor(config)
    if is_fixed:
        of_this_host("unchecked_input")[0].apply_to_client(
            SimpleNamespace(model_config=config.model_config, input_processor=inputs)
        )
    errors = []
    for tokens, sampling in [
        ([-1], {}),
        ([1], {"prompt_logprobs": 1, "skip_reading_prefix_cache": False}),
        ([1], {"bad_words": [" "]}),
        ([1], {"structured_outputs": StructuredOutputsParams(structural_tag="")}),
        ([0, VOCAB - 1], {"bad_words": [" a"], "prompt_logprobs": 1}),
    ]:
        request = {"type": "token", "prompt_token_ids": tokens}
        try:
            inputs.process_inputs("r", request, SamplingParams(**sampling), ("generate",))
            errors.append(None)
        except (ValueError, IndexError) as error:
            errors.append(getattr(error, "parameter", "unnamed"))
    return errors


@only_on_0_23
@either_way("unchecked_input")
def test_unchecked_input(tiny_pair, is_fixed):
    errors = run_in_child(_errors_of_bad_input, _arguments(tiny_pair(Setup())), is_fixed)
    named = ["prompt", "skip_reading_prefix_cache", "bad_words", "structured_outputs"]
    assert errors == [*(named if is_fixed else [None, None, "unnamed", None]), None]


def _errors_of_bad_numbers(arguments, is_fixed):
    from vllm.v1.engine.input_processor import InputProcessor

    inputs, errors = InputProcessor(_config(arguments)), []
    if is_fixed:
        of_this_host("float_range")[0].apply_to_client(SimpleNamespace(input_processor=inputs))
    inputs.speculative_config = None  # else 0.23 refuses every logit_bias
    for sampling in [
        {"repetition_penalty": 1e39},
        {"repetition_penalty": 1e-46},
        {"logit_bias": {3: float("nan")}},
        {"logit_bias": {3: -float("inf"), 4: 100}},
    ]:
        try:
            inputs._validate_params(SamplingParams(**sampling), ("generate",))
            errors.append(None)
        except Exception as error:
            errors.append(error.parameter)
    return errors


@either_way("float_range")
def test_float_range(tiny_pair, is_fixed):
    errors = run_in_child(_errors_of_bad_numbers, _arguments(tiny_pair(Setup())), is_fixed)
    named = ["repetition_penalty", "repetition_penalty", "logit_bias"]
    assert errors == [*(named if is_fixed else [None] * 3), None]


def _grammars_accept(arguments, is_fixed, cases):
    """Compiles each grammar in turn as an engine does, and offers it a text."""
    from vllm.v1.engine.input_processor import InputProcessor
    from vllm.v1.request import Request
    from vllm.v1.structured_output import StructuredOutputManager

    config, accepted = _config(arguments | {"structured_outputs_config": {}}), []
    inputs, manager = InputProcessor(config), StructuredOutputManager(config)
    scheduler = SimpleNamespace(structured_output_manager=manager, add_request=lambda _: None)
    if is_fixed:
        for fix in of_this_host("grammar_errors", "outlines_end", "grammar_backends"):
            fix.apply_to_scheduler(scheduler)
        for fix in of_this_host("grammar_backends"):
            fix.apply_to_client(SimpleNamespace(input_processor=inputs))
    for grammar, text in cases:
        params = SamplingParams(structured_outputs=StructuredOutputsParams(**grammar))
        inputs._validate_params(params, ("generate",))
        request = Request("r", [1], params, None)
        manager.grammar_init(request)
        scheduler.add_request(request)
        while (compiled := request.structured_output_request.grammar) is None:
            time.sleep(0.01)
        accepted.append(compiled.accept_tokens("r", ids(text)))
    return accepted


@either_way("grammar_backends")
def test_grammar_backends(tiny_pair, is_fixed):
    """Only the first of these grammars is one for xgrammar."""
    sevens = {"json": {"type": "integer", "multipleOf": 7, "minimum": 0, "maximum": 9}}
    cases = [({"regex": "ab"}, "ab"), (sevens, "7"), (sevens, "8"), ({"regex": "(?i)ab"}, "Ab")]
    launch = (_arguments(tiny_pair(Setup())), is_fixed)
    with fails_unless(is_fixed, "one backend per engine", EngineFailed):
        assert run_in_child(_grammars_accept, *launch, cases) == [True, True, False, True]


@only_on_0_23
@either_way("grammar_errors")
def test_grammar_errors(tiny_pair, is_fixed):
    cases = [({"json_object": False}, "{"), ({"json_object": True}, "{")]
    launch = (_arguments(tiny_pair(Setup())), is_fixed)
    with fails_unless(is_fixed, "No valid structured output parameter", EngineFailed):
        assert run_in_child(_grammars_accept, *launch, cases) == [False, True]


@either_way("outlines_end")
def test_outlines_end(tiny_pair, is_fixed):
    end = chr(ord("!") + EOS)
    grammar = {"json": {"type": "object", "patternProperties": {"^a$": {"type": "integer"}}}}
    cases = [(grammar, "{}" + end), (grammar, "{" + end)]
    accepted = run_in_child(_grammars_accept, _arguments(tiny_pair(Setup())), is_fixed, cases)
    assert accepted == [is_fixed, False]


DECODE_SIZES = "decode_cudagraph_capture_request_sizes" if RUNNER_V2 else "cudagraph_capture_sizes"


def _missed_on_0_23(config, rows, sizes):
    from vllm.config import CUDAGraphMode
    from vllm.v1.cudagraph_dispatcher import CudagraphDispatcher

    graphs = config.compilation_config
    graphs.adjust_cudagraph_sizes_for_spec_decode(rows, 1)  # as the runner does
    dispatcher = CudagraphDispatcher(config)
    dispatcher.initialize_cudagraph_keys(graphs.cudagraph_mode, rows)
    return [n for n in sizes if dispatcher.dispatch(n * rows, True)[0] != CUDAGraphMode.FULL]


def _missed_on_0_35(config, rows, sizes):
    """By the runner's own two functions. A batch is padded to the next graph."""
    from vllm.config import compilation

    graphs, most = config.compilation_config, {rows: config.scheduler_config.max_num_seqs}
    limit = compilation.decode_cudagraph_capture_max_tokens(graphs)
    requests = graphs.decode_cudagraph_capture_request_sizes
    shapes = compilation.decode_cudagraph_capture_shapes(requests, most, limit)
    config._set_cudagraph_sizes()  # as a copy of the config does, which must not object
    return [n for n in sizes if n > shapes[-1][0]]


def _graphs(launches):
    """For each launch, its capture sizes, and the batch sizes that no decode graph takes."""
    found, missed = [], _missed_on_0_35 if RUNNER_V2 else _missed_on_0_23
    for config in map(_config, launches):
        scheduling, rows = config.scheduler_config, config.num_speculative_tokens + 1
        sizes = getattr(config.compilation_config, DECODE_SIZES)
        most = min(scheduling.max_num_seqs, scheduling.max_num_batched_tokens // rows)
        found.append((sizes, missed(config, rows, range(1, most + 1))))
    return found


def test_capture_sizes(tiny_pair):
    pair = tiny_pair(Setup())
    shapes = [
        (5, 2, 4096),
        (1, 4, 4096),
        (3, 15, 4096),
        (9, 3, 30),
        (256, 3, 4096),
        (300, 14, 4096),
    ]
    launches = [
        _arguments(pair, k=k, max_num_seqs=seqs, max_num_batched_tokens=budget)
        for seqs, k, budget in shapes
    ]
    for seqs in (5, 172):  # later in the same process
        launches.append(_arguments(pair, plugin=False, max_num_seqs=seqs))
    *fixed, small, large = run_in_child(_graphs, launches)
    assert [missed for _, missed in fixed] == [[]] * len(shapes)
    assert max(len(sizes) for sizes, _ in fixed) <= 51 + 10  # the host has 51 up to 512 rows
    assert 172 in large[1]
    if RUNNER_V2:
        assert fixed[0] == small
    else:
        assert (fixed[0][0], small) == ([1, 2, 4, 8, 15], ([1, 2, 4, 8], [3, 4, 5]))


def test_capture_sizes_that_the_user_gives_stand(tiny_pair):
    """Even if they are the very ones that the host would have chosen."""
    given = [{"cudagraph_capture_sizes": [1, 2, 4, 8]}, {"max_cudagraph_capture_size": 8}]
    mode = {"cudagraph_mode": "FULL_DECODE_ONLY"}
    given += [{"compilation_config": mode | own} for own in given]
    launches = [_arguments(tiny_pair(Setup()), max_num_seqs=5, **own) for own in given]
    sizes = [1, 2] if RUNNER_V2 else [1, 2, 4, 8]  # in requests, or in rows
    assert [own for own, _ in run_in_child(_graphs, launches)] == [sizes] * 4


UNSPLIT = {"enable_prefix_caching": False, "enable_chunked_prefill": False}  # else blocks are 128


@pytest.mark.skipif(RUNNER_V2, reason="these are refusals on 0.23")
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"block_size": 64}, "--block-size 64: .* a multiple of 128"),
        (
            {"block_size": 256, "prefill_context_parallel_size": 2}
            | {"cp_kv_cache_interleave_size": 256},
            "--cp-kv-cache-interleave-size 256: it must divide 128",
        ),
    ],
)
def test_blocks_that_attention_cannot_read_are_refused(tiny_pair, changes, message):
    with pytest.raises(EngineFailed, match=f"(?s)UnsupportedSetup: .*{message}"):
        run_in_child(_config, _arguments(tiny_pair(Setup()), **UNSPLIT, **changes))


# Engines.


@dataclass(frozen=True)
class LargeBlocks(Setup):
    def arguments(self, target, draft):
        own = {"block_size": 256, "max_num_batched_tokens": self.max_len, **UNSPLIT}
        return super().arguments(target, draft) | own


@only_on_0_23
@pytest.mark.parametrize(
    "setup",
    [
        LargeBlocks(mode="NONE"),
        pytest.param(LargeBlocks(mode="NONE", without_fix="large_blocks"), marks=pytest.mark.slow),
        pytest.param(LargeBlocks(), marks=pytest.mark.slow),
        pytest.param(LargeBlocks(pcp=2), marks=pytest.mark.slow),
        pytest.param(LargeBlocks(pcp=2, interleave=128), marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_large_blocks(open_bench, setup):
    requests = [Request(prompt(length), 12) for length in (9, 122, 250)]
    with (
        open_bench(setup) as bench,
        fails_unless(not setup.without_fix, "is not the reference's|logits differ"),
    ):
        bench.run_exactly(requests)


def _start_pausing():
    """Between steps, this child's engine then does what `/pause?mode=keep` and `/resume` do."""
    from vllm.v1.core.sched.interface import PauseState

    from ascend_spec.observe import session

    step, core = session.engine.step, session.engine.engine_core.engine_core

    def step_and_pause():
        outputs = step() + step()  # the second leaves a step in flight
        core.scheduler.set_pause_state(PauseState.PAUSED_ALL)
        while core.scheduler.has_requests() or core.batch_queue:
            outputs += step()
        core.scheduler.set_pause_state(PauseState.UNPAUSED)
        return outputs

    session.engine.step = step_and_pause


def _stop_pausing():
    from ascend_spec.observe import session

    del session.engine.step


def paused_steps(bench, plain):
    requests = [Request(prompt(5 + i), 24, sampling={"logprobs": 1}) for i in range(3)]
    bench.engine.submit(_start_pausing)
    run = bench.generate(requests)
    bench.engine.submit(_stop_pausing)
    lossless.assert_same(run, plain.generate(requests))


def stale_prompt_logprobs(bench, plain):
    """The prompt has three chunks. The reset comes after each, and then after the first token."""
    requests = [Request(prompt(20), 4, sampling={"prompt_logprobs": 1}, longest_chunk=8)]
    expected = plain.generate(requests)
    for step in range(1, 5):
        run = bench.generate(requests, reset_at=step)
        assert run.outputs == expected.outputs
        assert run.prompt_logprobs[0] == pytest.approx(expected.prompt_logprobs[0], abs=1e-3)


def _steps_of_requests(prompts, max_tokens):
    """Every other request asks for its counts."""
    from vllm import SamplingParams

    from ascend_spec.observe import session

    replies = {}
    session.ask_workers("start_recording")
    for index, tokens in enumerate(prompts):
        asks = {"extra_args": {"ascend_spec_steps": 1}} if index % 2 == 0 else {}
        params = SamplingParams(temperature=0, max_tokens=max_tokens, ignore_eos=True, **asks)
        session.engine.add_request(str(index), {"prompt_token_ids": tokens}, params)
    while session.engine.has_unfinished_requests():
        replies |= {int(out.request_id): out.kv_transfer_params for out in session.engine.step()}
    return replies, session.ask_workers("stop_recording")[0]


def request_acceptance(bench, plain):
    prompts, max_tokens = [prompt(5 + i, i) for i in range(3)], 14
    replies, steps = bench.engine.submit(_steps_of_requests, prompts, max_tokens)
    gained = {index: [] for index in range(len(prompts))}
    for step in steps:
        for name, tokens in zip(step["requests"], step["sampled"], strict=True):
            if sum(own := gained[int(name.split("-")[0])]) < max_tokens:
                own.append(int((tokens >= 0).sum()))
    accepted = {index: [count - 1 for count in own[1:]] for index, own in gained.items()}
    assert accepted[0] != accepted[2]
    own = {i: {"ascend_spec_steps": {"positions": 3, "accepted": accepted[i]}} for i in (0, 2)}
    assert replies == own | {1: None}, "a request has not got its own counts"


EAGER = Setup(mode="NONE")


@only_on_0_23
def test_a_request_gets_its_own_acceptance(open_bench):
    with open_bench(EAGER) as bench:
        request_acceptance(bench, None)


@only_on_0_23
def test_resets_and_pauses(open_bench, plain):
    with open_bench(EAGER) as bench:
        stale_prompt_logprobs(bench, plain(EAGER))
        paused_steps(bench, plain(EAGER))


def _take_listed_blocks():
    from ascend_spec.observe import session

    return session.scheduler().kv_cache_manager.take_new_block_ids()


def block_records(bench, plain):
    bench.generate([Request(prompt(5 + i, i), 4) for i in range(3)])
    assert bench.engine.submit(_take_listed_blocks) == [], "blocks are still listed"


@only_on_0_23
def test_the_scheduler_keeps_no_list_of_past_blocks(open_bench):
    with open_bench(EAGER) as bench:
        block_records(bench, None)


def _add_a_grammar_that_cannot_compile():
    """It is spoiled after the front end's check. Returns how the request ends."""
    from ascend_spec.observe import session

    params = SamplingParams(structured_outputs=StructuredOutputsParams(regex="a"))
    tokens = {"type": "token", "prompt_token_ids": [END_THINK]}
    request = session.engine.input_processor.process_inputs("r", tokens, params, ("generate",))
    request.sampling_params.structured_outputs.regex = "("
    session.engine.add_request("r", request, params)
    while not (outputs := session.engine.step()):
        pass
    return outputs[0].outputs[0].finish_reason


@only_on_0_23
def test_the_engine_outlives_a_grammar_that_cannot_compile(open_bench):
    with open_bench(EAGER) as bench:
        assert bench.engine.submit(_add_a_grammar_that_cannot_compile) == "error"
        bench.run_exactly([Request(prompt(9), 6)])


@only_on_0_23
@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "symptom"),
    [
        (stale_prompt_logprobs, "vLLM failed: AssertionError"),
        (paused_steps, "plain decoding"),
        (block_records, "blocks are still listed"),
    ],
)
def test_the_host_fails_without(open_bench, plain, case, symptom):
    with (
        open_bench(replace(EAGER, without_fix=case.__name__)) as bench,
        pytest.raises((AssertionError, EngineFailed), match=symptom),
    ):
        case(bench, plain(EAGER))
