"""Output, finish reasons and logprobs equal those of the same engine without speculation."""

import numpy as np
import pytest
import torch

from ascend_spec.reference.tiny_models import VOCAB
from tests.harness import lossless, workloads
from tests.harness.compare import offered_ids
from tests.harness.engine import Request, Setup, grouped
from tests.harness.workloads import END_THINK, prompt

pytestmark = pytest.mark.emulated  # equal tokens need float32

SYNC, PCP = Setup(asynchronous=False, grammars="guidance"), Setup(pcp=2, mode="NONE")
CASES = {
    Setup(): lossless.ALL,
    # Under sync scheduling, the runner has every token, and so no history to rebuild.
    SYNC: [case for case in lossless.ALL if case is not lossless.preempted_history],
    PCP: [*lossless.GRAMMAR_CASES, lossless.minimum_length, lossless.cache_reset, lossless.seeds],
}


def on(*setups):
    return pytest.mark.parametrize("setup", [grouped(setup) for setup in setups])


@pytest.fixture
def bench(setup, open_bench):
    with open_bench(setup) as bench:
        yield bench


@pytest.mark.parametrize(
    ("setup", "case"),
    [
        pytest.param(setup, case, id=f"{setup}-{case.__name__}", marks=grouped(setup, *slow).marks)
        for setup, slow in [(Setup(), []), (SYNC, []), (PCP, [pytest.mark.slow])]
        for case in CASES[setup]
    ],
)
def test_speculation_changes_nothing(bench, plain, case):
    case(bench, plain(bench.setup))


@on(Setup(), SYNC)
def test_a_row_with_no_real_drafts_gains_one_token(bench, plain):
    """In a reused slot, after a preemption, and after sitting out a step at the length limit."""
    setup = bench.setup
    at_limit = [Request(prompt(setup.max_len - 5, i), 9, arrives_at=4 * i) for i in range(4)]
    rows = []
    for requests in (workloads.preemption(setup), [Request(prompt(5), 60), *at_limit]):
        outputs = plain(setup).generate(requests).outputs
        scripts = [r.prompt + output for r, output in zip(requests, outputs, strict=True)]
        with bench.sabotaged("poison_stale_slots", scripts):
            run = bench.run_exactly(requests)
        for step in run.steps:
            gained = (step["sampled"] >= 0).sum(axis=1)
            rows += [
                (n, gained[i]) for i, n in enumerate(step["offered"]) if not offered_ids(step, i)
            ]
    assert {gained for _, gained in rows} == {1}
    assert any(slots for slots, _ in rows) == setup.asynchronous  # those hold sentinels


TOP = {"temperature": 0.7, "top_k": 20, "top_p": 0.9}


@pytest.mark.parametrize(
    ("sampling", "ops"),
    [
        ({}, 6),
        ({"logprobs": 2}, 14),
        ({"temperature": 1.0}, 7),
        ({"temperature": 1.0, "seed": 1}, 7),
        (TOP, 7),
        (TOP | {"repetition_penalty": 1.1, "presence_penalty": 0.5}, 41),
    ],
)
@on(Setup())
def test_a_step_is_verified_in_the_documented_ops_and_with_no_wait(bench, sampling, ops):
    requests = [Request(prompt(5, i), 7, sampling=sampling) for i in range(4)]
    run = bench.engine.generate(requests, count_ops=True)
    full = [step["sampling_cost"] for step in run.steps if step["offered"] == [bench.setup.k] * 4]
    assert max(len(cost.ops) for cost in full) == ops
    assert not any(step["sampling_cost"].waits for step in run.steps)


@on(Setup())
def test_sampling_adds_nothing_to_a_whole_step_and_a_grammar_only_the_wait_for_its_drafts(bench):
    def usual_step(sampling):
        requests = [Request([*prompt(5, i), END_THINK], 40, sampling=sampling) for i in range(4)]
        bench.engine.generate(requests, between_steps="note_counters")
        return bench.engine.call("usual_step")

    grammar = {"structured_outputs": {"regex": "[a-z ]{99}"}}
    greedy, sampled, constrained = map(usual_step, ({}, TOP, grammar))
    assert sampled["launches"] == greedy["launches"]
    assert sampled["syncs"] == greedy["syncs"] == constrained["syncs"] - 1
    assert constrained["device_to_host_copies"] == greedy["device_to_host_copies"] + 1


@pytest.mark.slow
@on(Setup())
def test_without_the_kernel_seeded_answers_are_the_same(bench, open_bench):
    requests = [Request(prompt(5, i), 16, sampling=TOP | {"seed": i}) for i in range(4)]
    requests += workloads.json_schema(bench.setup)[1:]
    with open_bench(Setup(sampling_kernel=False)) as other:
        assert other.generate(requests).outputs == bench.generate(requests).outputs
        assert "It draws by torch" in other.engine.log


def refusal_of(sampling):
    from vllm import SamplingParams

    from ascend_spec.observe import session

    with pytest.raises(ValueError, match=next(iter(sampling))) as refusal:
        session.engine.add_request("bad", {"prompt_token_ids": [1]}, SamplingParams(**sampling))
    return refusal.value.parameter


@on(Setup())
def test_what_cannot_be_honoured_is_refused_by_name(bench):
    for name, value in [
        ("thinking_token_budget", 4),
        ("temperature", float("nan")),
        ("temperature", 1e39),
        ("repetition_penalty", float("inf")),
        ("logit_bias", {3: float("nan")}),
        ("seed", 2**64),
    ]:
        assert bench.engine.submit(refusal_of, {name: value}) == name


def departures(bench, requests=36, length=32):
    """How far sampled output lies from the target's distribution, in two statistics.

    One is the z-score of how often the likeliest token was taken: drafts are such tokens, so a
    wrong acceptance rule shows there. The other is the Kolmogorov-Smirnov statistic of each
    token's randomised rank in probability, which is uniform under the target.
    """
    # The tiny target is flat, so two requests in three keep to its top tokens.
    sampling = [
        {"temperature": 1.0, "seed": i, "top_k": (VOCAB, 2, 4)[i % 3]} for i in range(requests)
    ]
    run = bench.generate([Request(prompt(4, s["seed"]), length, sampling=s) for s in sampling])
    pairs = zip(run.requests, run.outputs, strict=True)
    logits = [bench.reference.run_target(r.prompt + out[:-1])[0][-length:] for r, out in pairs]
    for own, setting in zip(logits, sampling, strict=True):
        own[own < own.topk(setting["top_k"]).values[:, -1:]] = -torch.inf
    chances = torch.cat(logits).softmax(-1).double().numpy()
    tokens = np.concatenate(run.outputs)
    best, taken = chances.max(-1), chances[np.arange(len(tokens)), tokens]
    z = ((taken == best) - best).sum() / np.sqrt((best * (1 - best)).sum())
    likelier = (chances * (chances > taken[:, None])).sum(-1)
    ranks = np.sort(likelier + taken * np.random.default_rng(0).random(len(taken)))
    uniform = (np.arange(len(ranks)) + 0.5) / len(ranks)
    assert len(tokens) > 1.2 * sum(len(step["requests"]) for step in run.steps)  # drafts were taken
    return abs(z), np.abs(ranks - uniform).max() * np.sqrt(len(ranks))


Z_LIMIT, KS_LIMIT = 3.3, 1.95  # each is passed by chance once in a thousand seeds


@on(Setup())
def test_at_temperature_1_the_distribution_is_the_targets(bench):
    z, ks = departures(bench)
    assert z < Z_LIMIT
    assert ks < KS_LIMIT


@pytest.fixture(scope="module")
def forced(open_bench):
    with open_bench(Setup(forced_length=3.5, role="consumer")) as bench:
        yield bench


def counts_by_row(run):
    return [
        (int(name.split("-")[0]), offered, int((tokens >= 0).sum()))
        for step in run.steps
        for name, offered, tokens in zip(
            step["requests"], step["offered"], step["sampled"], strict=True
        )
    ]


@pytest.mark.xdist_group("synthetic")
class TestForcedAcceptance:
    @pytest.mark.parametrize("sampling", [{}, {"temperature": 0.7, "top_k": 3}])
    def test_the_length_is_the_one_asked_for(self, forced, sampling):
        run = forced.generate([Request(prompt(5, i), 90, sampling=sampling) for i in range(4)])
        counts = [count for _, offered, count in counts_by_row(run) if offered]
        assert set(counts) == {3, 4}
        assert np.mean(counts) == pytest.approx(3.5, abs=0.17)

    def test_sentinels_prefills_and_trimmed_rows_keep_to_their_real_drafts(self, forced):
        near_limit = Request(prompt(forced.setup.max_len - 7), 20)
        run = forced.generate([Request(prompt(9), load="async"), Request(prompt(7)), near_limit])
        rows = counts_by_row(run)
        assert all(1 <= count <= 1 + offered for _, offered, count in rows)
        first = {index: (offered, count) for index, offered, count in reversed(rows)}
        assert (first[0], first[1]) == ((3, 1), (0, 1))

    def test_grammar_rows_are_not_forced(self, forced, plain):
        lossless.reasoning(forced, plain(forced.setup))

    def test_the_test_of_the_distribution_can_fail(self, forced):
        z, ks = departures(forced, requests=12)
        assert z > Z_LIMIT or ks > KS_LIMIT

    def test_the_log_warns(self, forced):
        assert "the output is NOT the model's" in forced.engine.log
