"""What only data-parallel ranks with experts can get wrong. The contract's rows have the rest."""

import pytest

from tests.contract.rows.dense import EAGER, SYNC
from tests.contract.rows.experts import DEEPSEEK, DP, GLM
from tests.harness import hand_over, workloads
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


class AlwaysMC2(Setup):
    def arguments(self, target, draft):
        """A full batch then fits the largest graph, and with it the capacity of MC2."""
        return super().arguments(target, draft) | {"max_num_seqs": 4}


def test_a_decode_node_with_mc2_drafts_on_unequal_ranks_with_no_exchange(open_bench):
    setup = AlwaysMC2(**DEEPSEEK, **DP, chip="A3", role="consumer")
    beside = [Request(workloads.prompt(3 + i), 12, arrives_at=3 * i) for i in range(2)]
    with open_bench(setup) as bench:
        run = bench.run_exactly(hand_over.handed_over(setup, "async"), beside=beside)
    assert all(step["replayed"] for step, _ in hand_over.first_rows(run))
    steps = run.steps + run.beside[0].steps
    assert not all(step["replayed"] for step in steps)
    exchange = ("all_reduce", (2, setup.dp))
    assert all(
        exchange not in step["target_collectives"] + step["draft_collectives"] for step in steps
    )
