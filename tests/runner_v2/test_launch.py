"""The switch, the limits, and that the comparison can tell the host's own loop from ours."""

import pickle
import subprocess
import sys

import pytest

from ascend_spec.observe.against_reference import Limits, reference_side
from ascend_spec.observe.comparison import Side
from ascend_spec.observe.runs import Completion, Trace
from tests.contract.rows.lookup import WithLookup
from tests.contract.rows.runner_v2 import FLASH
from tests.harness import workloads
from tests.harness.compare import assert_output_is_the_targets, drafts_by_request
from tests.harness.engine import Request, Setup, run_in_child
from tests.harness.launching import changed, create_config, decide


def test_the_lookup_is_refused_where_it_cannot_follow(tiny_pair):
    more = {"speculative_config": {"num_speculative_tokens": 16}}
    with pytest.raises(RuntimeError, match=r"(?s)UnsupportedSetup: .*lookup with more than 15"):
        run_in_child(create_config, changed(WithLookup().arguments(*tiny_pair(Setup())), more))


@pytest.mark.emulated
def test_qwen3_on_an_a3_gets_the_vendors_flash_attention_and_the_hosts_loop(tiny_pair):
    decision = decide(FLASH.arguments(*tiny_pair(FLASH)), FLASH.environment)
    assert (decision.limits, decision.is_tested) == (("the attention backend FA3",), True)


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
    prompts = [request.prompt for request in run.requests]
    limits = Limits(bench.setup.max_len, bench.setup.k)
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
        bench.sabotaged("poison", "exact_rows", 1, 3),
        pytest.raises(AssertionError, match=r"draft logits differ .* at position 1"),
    ):
        bench.run_exactly([Request(workloads.prompt(9), 12)])


@pytest.mark.slow
def test_the_audit_notices_a_buffer_that_has_moved(open_bench):
    with (
        open_bench(Setup(audit=True)) as bench,
        bench.sabotaged("rebind", "seq_lens"),
        pytest.raises(RuntimeError, match=r"buffers\.seq_lens"),
    ):
        bench.engine.generate([Request(workloads.prompt(9), 8)])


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
