"""K by batch size, probabilistic drafts, and the lookup after any speculator."""

from collections import Counter
from dataclasses import dataclass

import pytest
import torch
from scipy.stats import chisquare

from tests.contract.rows.blocks import BlocksWithLookup
from tests.contract.rows.lookup import WithLookup
from tests.harness import workloads
from tests.harness.compare import assert_output_is_the_targets, drafts_by_request
from tests.harness.engine import Request
from tests.hosts.test_lookup import quoting

pytestmark = pytest.mark.emulated

BY_BATCH = [(1, 1, 3), (2, 2, 2), (3, 3, 1), (4, 6, 0)]


@dataclass(frozen=True)
class Varied(WithLookup):
    by_batch: bool = False
    sampled: bool = False
    hosts_loop: str = ""  # "eagle3" or "ngram"

    def _speculation(self, draft):
        own = super()._speculation(draft)
        if self.hosts_loop == "ngram":
            own |= {"method": "ngram", "model": None, "prompt_lookup_min": 30}
        own["draft_sample_method"] = "probabilistic" if self.sampled else "greedy"
        return own | {"num_speculative_tokens_per_batch_size": BY_BATCH if self.by_batch else None}

    def arguments(self, target, draft):
        own = super().arguments(target, draft)
        own["enable_prompt_embeds"] = self.hosts_loop == "eagle3"
        if self.by_batch:
            del own["compilation_config"]["cudagraph_capture_sizes"]
        return own


@dataclass(frozen=True)
class SampledBlocks(BlocksWithLookup):
    def _speculation(self, draft):
        return super()._speculation(draft) | {"draft_sample_method": "probabilistic"}


def test_each_width_of_a_table_is_exact_and_has_a_graph_with_just_its_passes(open_bench):
    requests = [Request(workloads.prompt(5 + i, i), (40, 20, 12, 6)[i]) for i in range(4)]
    with open_bench(Varied(by_batch=True)) as bench:
        run = bench.run_exactly(requests, count_ops=True)
    replayed = [step for step in run.steps if step["replayed"] and step["drafts"].size]
    updates = {(step["drafts"].shape[1], step["cost"].attention_updates) for step in replayed}
    assert updates == {(1, 1), (2, 2), (3, 3)}
    assert any(step["replayed"] and len(step["requests"]) == 4 for step in run.steps)


@pytest.mark.parametrize(
    "setup",
    [
        Varied(hosts_loop="ngram", mode="NONE"),
        pytest.param(Varied(hosts_loop="eagle3"), marks=pytest.mark.slow),
        pytest.param(Varied(hosts_loop="eagle3", pcp=2), marks=pytest.mark.slow),
        pytest.param(SampledBlocks(), marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_the_lookup_follows_a_loop_of_the_hosts(open_bench, setup):
    with open_bench(setup) as bench:
        run = bench.generate([quoting(bench, 0), Request(workloads.prompt(150), 6)])
        looped = bench.generate([Request([7] * 5, 24, sampling={"allowed_token_ids": [7]})])
        stats = bench.engine.call("ascend_spec_stats")
    assert_output_is_the_targets(run, bench.reference)
    assert looped.outputs == [[7] * 24]
    assert len(looped.steps) < 16
    assert stats["accepted_tokens"]["lookup"] > 0
    assert (stats["graph_replays"] > 0) == (setup.mode != "NONE")


WORDS, TEMPERATURE = [11, 61], 2.0


def _chances(reference, text):
    return (reference.run_target(text)[0][-1, WORDS].double() / TEMPERATURE).softmax(-1)


@pytest.mark.parametrize(
    "setup",
    [
        Varied(sampled=True, k=1),
        pytest.param(Varied(sampled=True, k=1, hosts_loop="eagle3"), marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_looked_up_drafts_keep_the_distribution_beside_probabilistic_ones(open_bench, setup):
    """The second token is always drafted, by a match of eight. The draft model finds it unlikely.

    Weighed by that model's logits, it would be accepted every time.
    """
    first, second = WORDS
    text = [*[first] * 9, second, *[first] * 8, second, second, *[first] * 8]
    request = Request(text, 3, sampling={"allowed_token_ids": WORDS, "temperature": TEMPERATURE})
    with open_bench(setup) as bench:
        run = bench.generate([request] * 96)
        stats = bench.engine.call("ascend_spec_stats")
    seen = Counter(output[1] for output in run.outputs if output[0] == first)
    assert stats["drafted_tokens"]["lookup"] >= seen.total() > 25
    expected = _chances(bench.reference, [*text, first]) * seen.total()
    assert expected.min() > 5
    assert chisquare([seen[word] for word in WORDS], expected).pvalue > 1e-4


@pytest.mark.xdist_group(str(Varied(sampled=True, k=1)))
def test_probabilistic_drafts_are_drawn_and_greedy_requests_stay_exact(open_bench):
    hot = Request(workloads.prompt(9), 16, sampling={"temperature": 2.0, "seed": 1})
    with open_bench(Varied(sampled=True, k=1)) as bench:
        bench.run_exactly([quoting(bench, 0)])
        (drafts,) = drafts_by_request(bench.engine.generate([hot]))
    ids = bench.reference.target_ids
    assert any(own.row.drafts[0] != ids[own.row.logits[0].argmax()] for own in drafts)
    assert all(torch.isin(torch.tensor(own.row.drafts), ids).all() for own in drafts)
