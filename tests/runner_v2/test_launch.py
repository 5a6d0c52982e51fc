"""The switch, the refusals, and what the host's own speculator could already do."""

import pickle
import subprocess
import sys
from dataclasses import dataclass

import pytest

from ascend_spec.observe.against_reference import Limits, reference_side
from ascend_spec.observe.comparison import Side
from ascend_spec.observe.runs import Completion, Trace
from tests.contract.rows.lookup import WithLookup
from tests.harness import workloads
from tests.harness.compare import assert_output_is_the_targets, drafts_by_request
from tests.harness.engine import Request, Setup, run_in_child

BY_BATCH = {"num_speculative_tokens_per_batch_size": [(1, 1, 3), (2, 2, 2), (3, 3, 1), (4, 6, 0)]}
PROBABILISTIC = {"draft_sample_method": "probabilistic"}


@dataclass(frozen=True)
class Varying(Setup):
    def _speculation(self, draft):
        return super()._speculation(draft) | BY_BATCH | PROBABILISTIC


def create_config(arguments):
    from vllm import EngineArgs

    EngineArgs(**arguments).create_engine_config()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"speculative_config": PROBABILISTIC}, "lookup with probabilistic drafts"),
        ({"speculative_config": BY_BATCH}, "lookup with num_speculative_tokens_per_batch_size"),
        ({"speculative_config": {"num_speculative_tokens": 16}}, "the limit is 15"),
        ({"compilation_config": {"cudagraph_mode": "FULL"}}, "cudagraph_mode=FULL"),
        ({"enable_lora": True}, "--enable-lora"),
        ({"additional_config": {"ascend_spec": {"enable": True}}}, "no option 'enable'"),
    ],
)
def test_refusal(tiny_pair, change, message):
    arguments = WithLookup().arguments(*tiny_pair(Setup()))
    for name, value in change.items():
        arguments[name] = arguments[name] | value if isinstance(value, dict) else value
    with pytest.raises(RuntimeError, match=f"(?s)UnsupportedSetup: .*{message}"):
        run_in_child(create_config, arguments)


def test_the_host_still_rejects_other_unknown_keys(tiny_pair):
    arguments = Setup().arguments(*tiny_pair(Setup()))
    arguments["additional_config"]["mistyped"] = True
    with pytest.raises(RuntimeError, match=r"(?s)mistyped.*Unexpected keyword"):
        run_in_child(create_config, arguments)


def test_switched_off_the_stock_speculator_drafts_and_is_not_exact(open_bench):
    with open_bench(Setup(plugin=False)) as bench:
        assert bench.engine.call("drafter_class") == "AscendEagleSpeculator"
        run = bench.engine.generate(workloads.steady(bench.setup))
    assert_output_is_the_targets(run, bench.reference)
    rows = [draft.row for own in drafts_by_request(run) for draft in own]
    stock = Side("stock", [Completion(output) for output in run.outputs], Trace(rows))
    prompts, limits = [request.prompt for request in run.requests], Limits(bench.setup.max_len)
    drafted = {(row.request, row.step): row.drafts for row in rows}
    wanted = reference_side(bench.reference, prompts, stock, limits).trace.rows
    wrong = [row for row in wanted if row.drafts != drafted[row.request, row.step]]
    print(f"{len(wrong)} of {len(wanted)} steps differ")
    assert wrong
    assert all(row.known < row.computed + row.scheduled + 1 for row in wrong)  # after a rejection


@pytest.mark.emulated
@pytest.mark.xdist_group(str(WithLookup()))
def test_the_comparison_notices_the_stock_speculators_lengths(open_bench):
    with (
        open_bench(WithLookup()) as bench,
        bench.sabotaged("optimistic_lengths"),
        pytest.raises(AssertionError, match=r"draft logits differ .* at position 1"),
    ):
        bench.run_exactly([Request(workloads.prompt(9), 12)])


@pytest.mark.slow
def test_the_audit_notices_a_buffer_that_has_moved(open_bench):
    with (
        open_bench(Setup(audit=True)) as bench,
        bench.sabotaged("rebind"),
        pytest.raises(RuntimeError, match="draft_tokens"),
    ):
        bench.engine.generate([Request(workloads.prompt(9), 8)])


def test_k_by_batch_size_and_probabilistic_drafts_keep_working(open_bench):
    greedy = [Request(workloads.prompt(5 + i, i), 22 - 5 * i) for i in range(4)]
    with open_bench(Varying()) as bench:
        run = bench.run_exactly(greedy)
        hot = Request(workloads.prompt(9), 16, sampling={"temperature": 2.0, "seed": 1})
        (drafts,) = drafts_by_request(bench.engine.generate([hot]))
    assert {step["drafts"].shape[1] for step in run.steps} == {0, 1, 2, 3}
    ids = bench.reference.target_ids
    assert any(own.row.drafts[0] != ids[own.row.logits[0].argmax()] for own in drafts)


AS_A_SPAWNED_ENGINE = """
import pickle, sys
start, config = pickle.load(sys.stdin.buffer)
start.__globals__["init_ascend_config"](config)
"""


def what_an_engine_is_sent(arguments):
    from vllm import EngineArgs
    from vllm.v1.engine.core import EngineCoreProc

    config = EngineArgs(**arguments).create_engine_config()
    return pickle.dumps((EngineCoreProc.run_engine_core, config))


def test_a_spawned_engine_takes_our_key_before_it_has_loaded_plugins(tiny_pair):
    sent = run_in_child(what_an_engine_is_sent, Setup(plugin=False).arguments(*tiny_pair(Setup())))
    subprocess.run([sys.executable, "-c", AS_A_SPAWNED_ENGINE], input=sent, check=True)
