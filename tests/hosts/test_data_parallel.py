"""What only data-parallel ranks with experts can get wrong. The contract's rows have the rest."""

import pytest

from tests.contract.rows.dense import EAGER, SYNC
from tests.contract.rows.experts import GLM
from tests.harness import workloads
from tests.harness.engine import Request, Setup, grouped

pytestmark = [pytest.mark.emulated, pytest.mark.slow]

on_two_ranks = pytest.mark.parametrize("setup", [grouped(Setup(**GLM, dp=2, **EAGER, **SYNC))])


@on_two_ranks
def test_later_positions_run_one_row_a_request_beside_a_prompt(open_bench, setup):
    """The experts pad to the largest rank: 70 rows at position 0, and then two requests."""
    decoding = [Request(workloads.prompt(3, seed), 8) for seed in range(2)]
    with open_bench(setup) as bench:
        run = bench.run_exactly(decoding, beside=[Request(workloads.prompt(70), 1, arrives_at=1)])
    gathered = [shape[0] for name, shape in run.steps[1]["draft_collectives"] if "gather" in name]
    assert sorted(set(gathered)) == [2, 70]


@on_two_ranks
def test_a_rank_out_of_step_fails_by_name(open_bench, setup):
    with (
        open_bench(setup) as bench,
        bench.sabotaged("rank_1_never_agrees"),
        pytest.raises(RuntimeError, match=r"(?s)rank 1.*all_gather|Rank 1 failed to pass"),
    ):
        bench.run_exactly(workloads.steady(setup))
