"""Recurrent states survive whatever the scheduler does, and would not without each of our fixes.

A draft reads the target's hidden states, so its logits show a wrong state before the text does.
"""

import itertools
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
import torch

from ascend_spec.hosts.common import fixing
from ascend_spec.hosts.common.wrapping import around
from ascend_spec.reference.tiny_models import EOS
from tests.contract.rows.experts import FLASHCOMM
from tests.contract.rows.hybrid import CACHING, CACHING_PCP, MOE, PCP, QWEN3_5, Hybrid
from tests.harness import hand_over
from tests.harness.compare import assert_output_is_the_targets
from tests.harness.engine import BLOCK, TOKEN_BUDGET, Request, grouped
from tests.harness.images import ImageRequest, image
from tests.harness.workloads import prompt
from tests.hosts import hybrid_workloads

EAGER = replace(QWEN3_5, mode="NONE")
CACHING_ASYNC = replace(CACHING, asynchronous=True)
HALF = replace(EAGER, dtype="bfloat16")
DECODE_NODE = replace(QWEN3_5, role="consumer")
WRONG = "draft logits differ|is not the reference's"


# These run in the engine's process, which holds its only worker.


def _cycle_budget(budgets):
    from ascend_spec.observe import session

    scheduler, turns = session.scheduler(), itertools.cycle(budgets)

    def schedule(*args):
        scheduler.max_num_scheduled_tokens = next(turns)
        return type(scheduler).schedule(scheduler, *args)

    scheduler.schedule = schedule


def _let_masked_nan_through(leaks):
    """As a card may, if it adds its mask to the scores."""
    from ascend_spec.emulator.ops import attention

    exact = getattr(attention._attend, "exact", attention._attend)

    def leaky(call, query, key, *args):
        output, *others = exact(call, query, key, *args)
        return output + 0 * key.float().sum(), *others

    leaky.exact = exact
    attention._attend = leaky if leaks else exact


def _let_the_side_stream_lag(lags):
    """Its work runs only when something waits for it, and the next block table arrives at once."""
    from ascend_spec.emulator.device import streams
    from ascend_spec.emulator.device.work import Task
    from ascend_spec.observe import session

    def late(stock, *args):
        streams.launch(Task("a delay", lambda: None, ()), late=True)
        stock(*args)

    def at_once(stock, *args):
        stock(*args)
        torch.npu.current_stream().synchronize()

    (runner,) = session.ask_workers(lambda worker: worker.model_runner)
    if lags:
        around(runner, "_update_states_after_model_execute", late)
        around(runner.input_batch.block_table, "commit_block_table", at_once)
    else:
        del runner._update_states_after_model_execute
        del runner.input_batch.block_table.commit_block_table


@contextmanager
def changed(bench, change, during, after):
    bench.engine.submit(change, during)
    yield
    bench.engine.submit(change, after)


# Each case raises if the engine is wrong, and also if it did not meet its trouble.


def shapes(run):
    return [list(zip(step["scheduled"], step["offered"], strict=True)) for step in run.steps]


def tails_beside_a_decode(bench):
    """vllm#51865 and vllm-ascend#12255."""
    k = bench.setup.k
    run = bench.run_exactly(hybrid_workloads.tails(bench.setup))
    beside = [row for step in shapes(run) if (k + 1, k) in step for row in step]
    assert all(beside.count((size, 0)) == 2 for size in (1, k, k + 1))


def tail_alone(bench):
    run = bench.run_exactly(hybrid_workloads.lone_tail(bench.setup))
    assert shapes(run)[1] == [(bench.setup.k + 1, 0)]


def shrinking_budget(bench, requests=None):
    """vllm-ascend#15207: the last request gets few drafts, none, or no row at all."""
    window = bench.setup.k + 1
    budgets = [x for rows in (2, 2, 1, 2, 0, 1) for x in (TOKEN_BUDGET, window + rows)]
    with changed(bench, _cycle_budget, budgets, [TOKEN_BUDGET]):
        run = bench.run_exactly(requests or [Request(prompt(9), 40), Request(prompt(5, 2), 32)])
    rows_after_more = set()
    for step, following in itertools.pairwise(run.steps):
        rows = dict(zip(following["requests"], following["scheduled"], strict=True))
        for name, sampled in zip(step["requests"], step["sampled"], strict=True):
            if (sampled >= 0).sum() > max(rows.get(name, 0), 1):
                rows_after_more.add(rows.get(name, 0))
    assert requests or rows_after_more >= {0, 1, 2}


def length_limit(bench):
    """vllm-ascend#15207: a request with fewer drafts stands ahead of another."""
    setup = bench.setup
    run = bench.run_exactly([Request(prompt(setup.max_len - 3), 9), Request(prompt(3), 9)])
    assert [1, setup.k] in [step["offered"] for step in run.steps]


def recomputed_output(bench):
    window = bench.setup.k + 1
    run = bench.generate([Request(prompt(window), 30, longest_chunk=window)], reset_at=9)
    assert_output_is_the_targets(run, bench.reference)
    assert any(
        step["scheduled"] == [window] and step["mid_prompt"] != step["in_prompt"]
        for step in run.steps
    )


def idle_step(bench):
    """vllm-ascend#10901."""
    bench.engine.generate([Request(prompt(9), 6)])
    before = bench.engine.call("kv_digest")
    bench.engine.call("idle_step")
    assert bench.engine.call("kv_digest") == before, "the idle step wrote a state"


def old_states_under_keys(bench):
    """vllm-ascend#10495: acceptance falls to zero once blocks have been used for states."""
    requests = [Request(prompt(9, i), 4, arrives_at=i // 6 * 6) for i in range(18)]
    with changed(bench, _let_masked_nan_through, True, False):
        run = bench.engine.generate(requests)
    assert not any(np.isnan(step["logits"]).any() for step in run.steps), "a draft is NaN"


def moving_rows(bench):
    bench.run_exactly(hybrid_workloads.leaving_from_the_front(bench.setup))


def slow_side_stream(bench):
    """The first request fills a block in its last step, and the second then takes its row."""
    ending = Request(prompt(BLOCK - 1), sampling={"stop_token_ids": list(range(EOS))})
    with changed(bench, _let_the_side_stream_lag, True, False):
        bench.run_exactly([ending, Request(prompt(1), 12)])


def state_cached_by_a_chunk(bench):
    run = bench.run_exactly(hybrid_workloads.unaligned_chunk(bench.setup))
    assert run.cached_tokens[-1] == BLOCK


def state_cached_by_a_decode(bench):
    first = Request(prompt(BLOCK - 6), 10)
    stem = first.prompt + bench.engine.generate([first]).outputs[0]
    run = bench.run_exactly([first, *hybrid_workloads.followers(stem, arrives_at=12)])
    assert run.cached_tokens[-1] == BLOCK


def shrinking_budget_at_a_block_edge(bench):
    shrinking_budget(bench, [Request(prompt(5), 50), Request(prompt(BLOCK - 16), 36)])


def after_images(bench):
    """Each request stands a different distance before its token index."""
    first = ImageRequest([*prompt(5), *image(4, 4), *prompt(3)], 14)
    bench.run_exactly([first, ImageRequest([*image(2, 5, 1), 7], 14, arrives_at=1)])


def handed_over(bench):
    """The later requests join a batch that is decoding."""
    requests = hand_over.handed_over(bench.setup, "async")
    hand_over.end_as_the_prefill_node_would(bench, requests)
    run = bench.run_exactly(requests)
    for step, row in hand_over.first_rows(run):
        assert step["scheduled"][row] == bench.setup.k + 1
        assert step["replayed"] == bench.setup.replays_drafts


def case(setup, check, *others, in_ci=False):
    marks = [*grouped(setup).marks, *[pytest.mark.slow] * (not in_ci)]
    return pytest.param(setup, check, *others, marks=marks, id=f"{setup}-{check.__name__}")


@pytest.mark.emulated
@pytest.mark.parametrize(
    ("setup", "check"),
    [
        case(QWEN3_5, tails_beside_a_decode, in_ci=True),
        case(QWEN3_5, tail_alone, in_ci=True),
        case(QWEN3_5, shrinking_budget, in_ci=True),
        case(QWEN3_5, recomputed_output, in_ci=True),
        case(CACHING, moving_rows, in_ci=True),
        case(CACHING, state_cached_by_a_chunk, in_ci=True),
        case(CACHING, length_limit),
        case(CACHING, tails_beside_a_decode),
        case(CACHING, state_cached_by_a_decode),
        case(CACHING, shrinking_budget_at_a_block_edge),
        case(CACHING_ASYNC, slow_side_stream),
        case(CACHING_ASYNC, state_cached_by_a_decode),
        case(CACHING_ASYNC, shrinking_budget_at_a_block_edge),
        case(HALF, old_states_under_keys),
        case(replace(QWEN3_5, images=True), after_images),
        case(PCP, tails_beside_a_decode),
        case(PCP, shrinking_budget),
        case(PCP, recomputed_output),
        case(PCP, after_images),
        case(CACHING_PCP, shrinking_budget_at_a_block_edge),
        case(DECODE_NODE, handed_over),
        case(DECODE_NODE, tails_beside_a_decode),
    ],
)
def test_states_survive(open_bench, setup, check):
    with open_bench(setup) as bench:
        check(bench)


FAULTS = [
    ("unsettled_states", EAGER, shrinking_budget, f"{WRONG}|were accepted, but"),
    ("ragged_slots", CACHING, length_limit, WRONG),
    ("folded_chunks", EAGER, tails_beside_a_decode, WRONG),
    ("prompt_as_decode", QWEN3_5, tail_alone, WRONG),
    ("recomputed_as_decode", QWEN3_5, recomputed_output, WRONG),
    ("idle_replay", QWEN3_5, idle_step, "wrote a state"),
    ("states_as_keys", HALF, old_states_under_keys, "a draft is NaN"),
    ("late_counts", replace(EAGER, asynchronous=False), moving_rows, WRONG),
    ("rotary_drift", EAGER, moving_rows, WRONG),
    ("late_counts", CACHING_ASYNC, slow_side_stream, WRONG),
    ("cleared_loads", replace(DECODE_NODE, mode="NONE"), handed_over, WRONG),
    ("unaligned_chunks", CACHING, state_cached_by_a_chunk, WRONG),
    ("split_states", replace(EAGER, pcp=2), tails_beside_a_decode, "out of bounds"),
]


def test_every_fix_is_shown_to_be_needed():
    assert {path.stem for path in fixing.FILES if path.parent.name == "hybrid"} <= {
        "whole_embedding",
        "trimmed_blocks",  # in test_hybrid_mooncake.py
        *(fix for fix, *_ in FAULTS),
    }


@pytest.mark.slow
@pytest.mark.emulated
def test_the_draft_does_not_compile_under_flashcomm_without_our_fix(open_bench):
    setup = Hybrid(**MOE, **FLASHCOMM, images=True, without_fix="whole_embedding")
    with pytest.raises(RuntimeError, match="fake tensors: call_function <built-in method cat"):
        open_bench(setup)


@pytest.mark.slow
@pytest.mark.emulated
def test_the_hosts_own_split_convolves_a_short_prompt_with_its_neighbour():
    """Two prompts of four tokens, at PCP = 2. The second rank starts from the first one's rows."""
    from vllm_ascend.ops.triton.mamba.causal_conv1d import extract_last_width

    owners = torch.tensor([[0, 0, 1, 1]])  # of the first rank's rows
    passed_on = extract_last_width(owners, torch.tensor([0, 2, 4]), 3)
    assert passed_on[1].tolist() == [[0, 1, 1]]


@pytest.mark.emulated
@pytest.mark.parametrize(
    ("setup", "check", "failure"),
    [case(replace(setup, without_fix=fix), *others) for fix, setup, *others in FAULTS],
)
def test_the_host_fails_without_our_fix(open_bench, setup, check, failure):
    with open_bench(setup) as bench, pytest.raises((AssertionError, RuntimeError), match=failure):
        check(bench)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("setup", [grouped(CACHING), grouped(CACHING_ASYNC)])
def test_random_traffic(open_bench, setup, seed):
    with open_bench(setup) as bench:
        bench.run_exactly(hybrid_workloads.random_traffic(setup, seed))
