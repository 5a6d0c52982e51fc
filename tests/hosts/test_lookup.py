"""Drafts from a request's own text, through the real engine.

`run_exactly` holds each step's guess and choice to the reference. These requests make the lookup
win, which the contract's random prompts seldom do.
"""

from collections import Counter
from dataclasses import replace

import pytest

from tests.contract.rows.lookup import ROWS, WithLookup
from tests.harness import hand_over, lossless
from tests.harness.compare import drafts_by_request
from tests.harness.engine import BLOCK, Request, grouped
from tests.harness.workloads import prompt

pytestmark = pytest.mark.emulated

DEFAULT = WithLookup()
on_default = pytest.mark.parametrize("bench", [grouped(DEFAULT)], indirect=True)


@pytest.fixture
def bench(request, open_bench):
    with open_bench(request.param) as bench:
        yield bench


def quoting(bench, seed, length=9, **options):
    """Its prompt holds an answer, and then the end of that answer's own prompt again."""
    start = prompt(length, seed)
    text = list(start)
    for _ in range(12):
        text.append(int(bench.reference.run_target(text)[0][-1].argmax()))
    return Request(text + start[-9:] + text[length : length + 1], 16, **options)


def looping(seed, length=9, count=24, temperature=0, **options):
    """Its answer has few words, which the draft model does not know."""
    sampling = {"allowed_token_ids": [seed, seed + 50], "temperature": temperature, "seed": seed}
    return Request(prompt(length, seed), count, sampling=sampling, **options)


def accepted_from_lookups(run):
    drafts = [draft for own in drafts_by_request(run) for draft in own]
    return sum(draft.accepted for draft in drafts if draft.row.proposed != draft.row.drafts)


@pytest.mark.parametrize(
    "bench", [grouped(setup, in_ci="test" * (setup == DEFAULT)) for setup in ROWS], indirect=True
)
def test_the_lookup_wins_where_the_text_repeats(bench):
    requests = [quoting(bench, 0), looping(1, arrives_at=1), looping(2, 140, temperature=0.6)]
    assert accepted_from_lookups(bench.run_exactly(requests)) > 8


@on_default
def test_a_request_draws_on_no_others_text(bench):
    """The second is the start of the first, so that any of the first's text would match it."""
    first = quoting(bench, 3)
    second = Request(first.prompt[:9], 1)
    for requests in ([first, second], [first], [second]):  # beside it, and then under its name
        run = bench.run_exactly(requests)
    assert (run.steps[0]["looked_up"] == -1).all()


@on_default
def test_text_from_the_prefix_cache_is_searched(bench):
    """The answer's first token occurs only in the block that is not computed again."""
    text = [*range(BLOCK), *[200] * (BLOCK + 20)]
    requests = [Request(text, 2, step, {"allowed_token_ids": [5]}) for step in (0, 6)]
    run = bench.run_exactly(requests)
    assert run.cached_tokens[1] >= BLOCK
    assert drafts_by_request(run)[1][0].row.looked_up == [6, 7, 8]


@on_default
def test_a_preempted_request_keeps_its_text(bench):
    run = bench.run_exactly([looping(seed, BLOCK - 28, 48) for seed in range(4)])
    assert any(step["preempted"] for step in run.steps)
    assert accepted_from_lookups(run) > 40


@on_default
def test_a_reset_takes_tokens_back(bench):
    """The step in flight is thrown away, and the request resumes in the very next one."""
    request = looping(4, length=1)
    undisturbed, run = bench.generate([request]), bench.generate([request], reset_at=4)
    assert run.outputs == undisturbed.outputs
    assert [0] in [step["offered"] for step in run.steps[1:]]
    text = request.prompt + run.outputs[0]
    assert bench.engine.call("first_requests_history", len(text)) == text


@on_default
def test_idle_steps_between_real_ones_change_nothing(bench):
    run = bench.run_exactly([looping(1), looping(2)], between_steps="idle_step")
    assert accepted_from_lookups(run) > 8


@on_default
def test_the_counters_credit_each_source(bench):
    before = bench.engine.call("ascend_spec_stats")
    run = bench.run_exactly([looping(1), Request(prompt(30), 20)])
    after, counts = bench.engine.call("ascend_spec_stats"), Counter()
    for draft in (draft for own in drafts_by_request(run) for draft in own):
        source = "model" if draft.row.proposed == draft.row.drafts else "lookup"
        counts["drafted_tokens", source] += draft.offered
        counts["accepted_tokens", source] += draft.accepted
    assert len(+counts) == 4
    assert {key: after[key[0]][key[1]] - before[key[0]][key[1]] for key in counts} == counts


@on_default
@pytest.mark.parametrize(
    ("fault", "field"),
    [("share_history", "the lookup's guess"), ("skip_the_first_rates", "the chosen")],
)
def test_a_fault_gives_right_text_and_fails_the_comparison(bench, fault, field):
    with bench.sabotaged(fault), pytest.raises(AssertionError, match=field):
        bench.run_exactly([quoting(bench, 0), looping(1)])


@pytest.mark.slow
@on_default
@pytest.mark.parametrize("case", lossless.GRAMMAR_CASES)
def test_grammars(bench, plain, case):
    case(bench, plain(bench.setup))


@pytest.mark.slow
@pytest.mark.parametrize("bench", [grouped(replace(DEFAULT, role="consumer"))], indirect=True)
@pytest.mark.parametrize("load", ["async", "sync"])
def test_a_handed_over_prompt_is_searched(bench, load):
    requests = [quoting(bench, 0, load=load), looping(1, BLOCK + 2, arrives_at=2, load=load)]
    run = bench.run_exactly(requests)
    step, row = hand_over.first_rows(run)[0]
    assert step["replayed"]
    assert step["looked_up"][row].min() >= 0
    assert accepted_from_lookups(run) > 8
