"""The option `adaptive` in the real engine. tests/core/test_adaptive.py has the rule itself.

Most tests put a die in the rule's place, so that the depth changes far more often than it would.
"""

from dataclasses import dataclass
from itertools import pairwise

import pytest

from ascend_spec.core.depths import Depth
from tests.contract.rows.dense import DEFAULT_MODE, EAGER, MTP, SYNC
from tests.contract.rows.experts import DEEPSEEK, GLM, QWEN
from tests.contract.rows.hybrid import MOE, QWEN3_5, Hybrid
from tests.contract.rows.quantised import W8A8, Quantised
from tests.contract.rows.runner_v2 import CACHING, FLASH, GLM_5
from tests.contract.rows.sliding import Sliding
from tests.contract.rows.sparse import INT8, Sparse
from tests.harness import lossless, workloads
from tests.harness.compare import assert_output_is_the_targets, drafts_by_request
from tests.harness.defaults import Adaptive, steer, with_defaults
from tests.harness.engine import BLOCK, Request, grouped
from tests.harness.images import WithImages
from tests.harness.workloads import prompt
from tests.hosts.test_lookup import looping, quoting
from tests.runner_v2.test_after_drafts import Varied

pytestmark = pytest.mark.emulated


@dataclass(frozen=True)
class AroundTheHost(Adaptive, Varied):
    pass


DEFAULT = Adaptive(k=5, most_reqs=11)  # the fewest that leave graphs for every kind of depth
on_default = pytest.mark.parametrize("bench", [grouped(DEFAULT)], indirect=True)


@pytest.fixture
def bench(request, open_bench):
    with open_bench(request.param) as bench:
        yield bench


def widths(run):
    return {step["drafts"].shape[1] for step in run.steps}


def slow(setup):
    return grouped(setup, pytest.mark.slow)


@on_default
@pytest.mark.parametrize("workload", workloads.ALL, ids=lambda workload: workload.__name__)
def test_drafts_are_exact_whatever_the_depths(bench, workload):
    steer(bench)
    bench.run_exactly(workload(bench.setup))


@pytest.mark.parametrize(
    "bench",
    [
        grouped(DEFAULT),
        grouped(Adaptive(pcp=2)),
        grouped(Adaptive(**DEEPSEEK)),
        slow(Adaptive(tp=2, **DEFAULT_MODE)),
        slow(Adaptive(k=5, **EAGER, **SYNC, window=60)),
        slow(Adaptive(**MTP, audit=True, wait_for_lengths=True)),
        slow(Adaptive(**QWEN, tp=2, ep=True)),
        slow(Adaptive(**DEEPSEEK, pcp=2)),
        grouped(with_defaults(QWEN3_5)),
        slow(with_defaults(CACHING)),
        slow(with_defaults(Hybrid(**MOE, dtype="bfloat16", **DEFAULT_MODE))),
        slow(with_defaults(GLM_5)),
        slow(with_defaults(Sparse(**INT8, **DEFAULT_MODE))),
        slow(with_defaults(Quantised(**GLM, **W8A8, **DEFAULT_MODE))),
        slow(with_defaults(FLASH)),
        slow(Adaptive(pp=2)),
        slow(with_defaults(Sliding())),
        slow(with_defaults(WithImages(variant="mrope"))),
    ],
    indirect=True,
)
def test_drafting_resumes_exactly_after_steps_with_none(bench):
    depths = steer(bench, seed=1)
    json = workloads.json_schema(bench.setup)[:1]
    requests = [
        Request(prompt(9), 40),
        Request(prompt(140, 1), 30, arrives_at=3),
        looping(2),
        *json,
    ]
    run = bench.run_exactly(requests)
    resumed = [b for a, b in pairwise(run.steps) if not a["drafts"].size]
    assert any(step["drafts"].size for step in resumed)
    assert len(widths(run)) >= min(len({depth.drafts for depth in depths}), 3)


@pytest.mark.parametrize(
    "bench", [grouped(with_defaults(QWEN3_5)), slow(with_defaults(CACHING))], indirect=True
)
def test_states_roll_back_into_a_step_with_fewer_rows_than_were_accepted(bench):
    steer(bench, seed=2, turn=1)
    run = bench.run_exactly([Request(prompt(BLOCK - 20), 44), Request(prompt(9), 44)])
    kept = [(step["sampled"] >= 0).sum(axis=1).max() for step in run.steps]
    rows = [max(step["scheduled"]) for step in run.steps]
    assert any(accepted > following for accepted, following in zip(kept, rows[1:], strict=False))


@pytest.mark.slow
def test_the_host_alone_cannot_narrow_the_graphs_of_an_mla_target(open_bench):
    with open_bench(Adaptive(**DEEPSEEK, without_fix="narrow_graphs")) as bench:
        steer(bench, only=Depth(0, 0))
        with pytest.raises(RuntimeError, match="query length"):
            bench.generate([Request(prompt(5), 6)])


@on_default
def test_each_depth_replays_just_its_passes_with_no_wait(bench):
    depths = steer(bench)
    assert depths == [Depth(0, 0), Depth(1, 1), Depth(2, 2), Depth(5, 3), Depth(5, 5)]
    for depth in depths:
        steer(bench, only=depth)
        requests = [Request(prompt(5, i), 8 + 6 * i) for i in range(3)]
        _, *decodes, _ = bench.engine.generate(requests, count_ops=True).steps
        decodes = [step for step in decodes if step["drafts"].shape[1] == depth.drafts]
        assert len({len(step["requests"]) for step in decodes}) == 3
        for step in decodes:
            cost = step["cost"]
            assert step["replayed"]
            assert (cost.attention_updates, cost.waits) == (max(depth.passes, 1), 0)
            assert cost.ops == ["aten::copy_", "aten::cat.out"]
    assert bench.engine.call("count_graphs") == (2 * 11 - 2, 2 * 11)


@on_default
def test_the_lookup_fills_the_width_beside_fewer_passes(bench):
    steer(bench, only=Depth(5, 3))
    run = bench.run_exactly([quoting(bench, 0), looping(1), Request(prompt(20), 12)])
    drafts = [draft for own in drafts_by_request(run) for draft in own]
    assert {len(draft.row.drafts) for draft in drafts} == {3}
    assert {draft.offered for draft in drafts} == {0, 5}
    assert any(draft.accepted > 3 for draft in drafts)


@on_default
def test_a_seeded_answer_does_not_depend_on_the_depths(bench):
    hot = {"temperature": 1.5, "top_p": 0.95, "presence_penalty": 0.5}
    requests = [Request(prompt(7, i), 24, sampling=hot | {"seed": i}) for i in range(3)]
    answers = []
    for how in ({"only": Depth(0, 0)}, {"only": Depth(5, 5)}, {"seed": 3, "turn": 1}):
        steer(bench, **how)
        answers.append(bench.generate([*requests, looping(1, temperature=0.8)]).outputs)
    assert answers[0] == answers[1] == answers[2]


@on_default
def test_a_measured_request_gets_all_of_the_models_drafts_and_no_others(bench):
    steer(bench, only=Depth(0, 0))
    measured = looping(1)
    measured.sampling["extra_args"] = {"ascend_spec_steps": 1}
    run = bench.generate([looping(1, count=60), measured])
    shared = [step for step in run.steps if len(step["requests"]) == 2]
    rows = [(step, [name[0] for name in step["requests"]].index("1")) for step in shared]
    assert {step["drafts"].shape[1] for step in shared[:-1]} == {5}
    best = [bench.reference.target_ids[step["logits"][row].argmax(-1)] for step, row in rows]
    assert [step["drafts"][row].tolist() for step, row in rows] == [ids.tolist() for ids in best]


@pytest.mark.parametrize(
    "bench",
    [grouped(Adaptive(role="consumer")), slow(Varied(role="consumer", by_batch=True))],
    indirect=True,
)
def test_a_decode_node_replays_graphs_while_requests_join(bench):
    is_table = isinstance(bench.setup, Varied)
    requests = [Request(prompt(9 + i, i), 30, 4 * i, load="async") for i in range(3)]
    for depth in [None] if is_table else steer(bench):
        if depth:
            steer(bench, only=depth)
        run = (bench.generate if depth == (0, 0) else bench.run_exactly)(requests)
        assert_output_is_the_targets(run, bench.reference)
        steps = run.steps
        pairs = pairwise(steps)
        joins = [b for a, b in pairs if set(b["requests"]) - set(a["requests"])]
        assert len(joins) == 2
        assert all(len(set(step["scheduled"])) == 1 for step in joins)
        assert is_table or all(step["replayed"] for step in joins)


@pytest.mark.parametrize(
    "bench",
    [
        grouped(AroundTheHost(hosts_loop="eagle3")),
        slow(AroundTheHost(hosts_loop="ngram")),
        slow(AroundTheHost(hosts_loop="eagle3", pcp=2)),
        slow(AroundTheHost(sampled=True)),
    ],
    indirect=True,
)
def test_the_width_varies_around_any_loop(bench):
    steer(bench, seed=1)
    run = bench.generate([quoting(bench, 0), Request(prompt(150), 30), Request(prompt(4), 40)])
    assert_output_is_the_targets(run, bench.reference)
    assert len({max(step["offered"]) for step in run.steps}) > 2


@pytest.mark.slow
@on_default
@pytest.mark.parametrize("case", lossless.GRAMMAR_CASES)
def test_grammars(bench, plain, case):
    steer(bench)
    case(bench, plain(bench.setup))
