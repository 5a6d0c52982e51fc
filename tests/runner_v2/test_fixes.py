"""On vllm-ascend 0.35, the triggers of the fixes that act in an engine, and of 0.23's.

hosts/test_server_fixes.py has the front end and the launch, and differential/ a whole server.
"""

from dataclasses import dataclass

import psutil
import pytest

from demo.server import serve
from tests.contract.rows.borrowed_head import Headless
from tests.harness import lossless
from tests.harness.engine import Request, Setup
from tests.harness.workloads import prompt
from tests.hosts.test_lossless import KS_LIMIT, Z_LIMIT, departures
from tests.hosts.test_server_fixes import (
    LargeBlocks,
    _add_a_grammar_that_cannot_compile,
    paused_steps,
    request_acceptance,
    stale_prompt_logprobs,
)
from tests.hosts.test_small_flags import Limited, verified_up_to
from tests.runner_v2.scripted import Scripted

pytestmark = [pytest.mark.emulated, pytest.mark.xdist_group(__name__)]

EAGER = Scripted(mode="NONE")
SYNC = Scripted(mode="NONE", asynchronous=False, grammars="guidance")
NOT_PLAIN = "the output is not that of plain decoding"


def seeds_as_without_speculation(bench, plain):
    """Beside a greedy request, and with one-token prompts, which the host pads with drafts."""
    settings = [{}, {"top_k": 4, "top_p": 0.9}, {"temperature": 0.3, "repetition_penalty": 1.5}]
    requests = [Request(prompt(6), 12, sampling={"logprobs": 1})] + [
        Request(prompt(length), 12, i, {"temperature": 1.0, "seed": i, "logprobs": 1} | own)
        for i, own in enumerate(settings)
        for length in (1, 9)
    ]
    expected = plain.generate(requests)
    lossless.assert_same(bench.generate(requests), expected)
    with bench.sabotaged(
        "script_drafts", [r.prompt + o for r, o in zip(requests, expected.outputs, strict=True)]
    ):
        lossless.assert_same(bench.generate(requests), expected)


def _prompt_logprob_counts():
    """A prompt of one token joins a request that is decoding."""
    from vllm import SamplingParams

    from ascend_spec.observe import session

    engine, counts = session.engine, {}
    params = SamplingParams(temperature=0, max_tokens=12, ignore_eos=True, prompt_logprobs=1)
    for name, length in (("first", 5), ("second", 1)):
        engine.add_request(name, {"prompt_token_ids": prompt(length)}, params)
        counts |= {out.request_id: len(out.prompt_logprobs) for out in engine.step()}
    while engine.has_unfinished_requests():
        counts |= {out.request_id: len(out.prompt_logprobs) for out in engine.step()}
    return counts


def padded_prompt_logprobs(bench, plain):
    counts = bench.engine.submit(_prompt_logprob_counts)
    assert counts == {"first": 5, "second": 1}, "too many prompt logprobs"


CASES = [*lossless.ALL, seeds_as_without_speculation, padded_prompt_logprobs]
CASES += [stale_prompt_logprobs, paused_steps]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("setup", "case"),
    [
        pytest.param(setup, case, id=f"{setup}-{case.__name__}")
        for setup, cases in [(EAGER, CASES), (SYNC, lossless.GRAMMAR_CASES)]
        for case in cases
    ],
)
def test_speculation_changes_nothing(open_bench, plain, setup, case):
    with open_bench(setup) as bench:
        case(bench, plain(setup))


@pytest.mark.slow
def test_at_temperature_1_the_distribution_is_the_targets(open_bench):
    with open_bench(EAGER) as bench:
        z, ks = departures(bench)
    assert z < Z_LIMIT
    assert ks < KS_LIMIT


def test_a_request_gets_its_own_acceptance(open_bench):
    with open_bench(EAGER) as bench:
        request_acceptance(bench, None)


@pytest.mark.slow
def test_the_engine_outlives_a_grammar_that_cannot_compile(open_bench):
    with open_bench(EAGER) as bench:
        assert bench.engine.submit(_add_a_grammar_that_cannot_compile) == "error"
        bench.run_exactly([Request(prompt(9), 6)])


@dataclass(frozen=True)
class Unusual(Headless, Limited, LargeBlocks):
    """Four launches in one engine: no head, YaRN, a limit on drafts, and blocks of 256 tokens."""

    mode: str = "NONE"
    draft_keys: str = "yarn_and_an_unused_window"
    draft_limit: int = 270

    @property
    def environment(self):
        """vLLM holds the limit to the draft's length before YaRN."""
        return {"VLLM_ALLOW_LONG_MAX_MODEL_LEN": "1"}


def draft_length_limit(bench, plain):
    limit, width = bench.setup.draft_limit, bench.setup.k + 1
    ends = verified_up_to(bench.generate([Request(prompt(limit - 12), 20)]))
    assert limit - 2 * width <= max(ends) <= limit, "drafts do not stop at the limit"


@pytest.mark.slow
def test_unusual_launches(open_bench):
    with open_bench(Unusual()) as bench:
        bench.run_exactly([Request(prompt(length), 12) for length in (9, 122, 250, 264)])
        draft_length_limit(bench, None)


@dataclass(frozen=True)
class Stock(Scripted, Limited):
    """With the plugin off it has no fix, so one engine shows each fault."""

    mode: str = "NONE"
    plugin: bool = False


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "symptom"),
    [
        pytest.param(lossless.ignored_end, NOT_PLAIN, id="grammar_end"),
        pytest.param(seeds_as_without_speculation, NOT_PLAIN, id="seeded_draws"),
        pytest.param(padded_prompt_logprobs, "too many prompt", id="padded_prompt_logprobs"),
        pytest.param(request_acceptance, "has not got its own counts", id="request_acceptance"),
        pytest.param(draft_length_limit, "do not stop at the limit", id="draft_length_limit"),
    ],
)
def test_the_host_fails_without(open_bench, plain, case, symptom):
    with open_bench(Stock()) as bench, pytest.raises(AssertionError, match=symptom):
        case(bench, plain(bench.setup))


def _errors_of_steps(settings):
    """Each of these would end a server. This engine is stepped by hand, so it can go on."""
    from vllm import SamplingParams

    from ascend_spec.observe import session

    engine, errors = session.engine, []
    for index, sampling in enumerate(settings):
        engine.add_request(str(index), {"prompt_token_ids": [1]}, SamplingParams(**sampling))
        try:
            engine.step()
        except (ValueError, OverflowError) as error:
            errors.append(str(error))
        engine.abort_request([str(index)])
    return errors


@pytest.mark.slow
def test_the_host_dies_without_sampler_limits(open_bench):
    """differential/ sends the same to a server with the plugin."""
    settings, symptoms = zip(
        ({"allowed_token_ids": [1] * 1025}, "Too many allowed token IDs"),
        ({"stop_token_ids": list(range(128)), "min_tokens": 1}, "Too many stop tokens"),
        ({"seed": 2**63}, "too large"),
        ({"max_tokens": 2**31}, "out of bounds for int32"),
        strict=True,
    )
    with open_bench(Stock()) as bench:
        bench.engine.has_failed = True  # so that it is not used again
        errors = bench.engine.submit(_errors_of_steps, settings)
    for error, symptom in zip(errors, symptoms, strict=True):
        assert symptom in error


@pytest.mark.slow
@pytest.mark.parametrize(("plugin", "code"), [(True, 1), (False, 0)])
def test_the_exit_code_when_the_engine_dies(tiny_pair, tmp_path, plugin, code):
    target, draft = tiny_pair(Setup())
    flags = ["--max-model-len", "128", "--enforce-eager", "--dtype", "float32"]
    with serve(tmp_path / "log", flags, str(target), draft, plugin=plugin) as server:
        children = psutil.Process(server.process.pid).children()
        next(child for child in children if "EngineCor" in child.name()).kill()
        assert server.process.wait(timeout=120) == code
