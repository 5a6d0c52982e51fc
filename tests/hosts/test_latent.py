"""MLA: the host's faults, what the stock drafter does, and what is refused."""

from dataclasses import dataclass, replace

import pytest

from ascend_spec import families
from ascend_spec.checkpoint.files import read_config, read_tensors
from ascend_spec.checkpoint.formats import DraftConfig
from ascend_spec.checkpoint.rules import Pair
from ascend_spec.checkpoint.target import Target
from ascend_spec.reference.tiny_models import HEADS
from tests.contract.rows.dense import EAGER, SYNC
from tests.contract.rows.latent import MLA_DRAFT, NO_EXPERTS, Unscaled
from tests.harness import workloads
from tests.harness.compare import TOLERANCE, assert_output_is_the_targets, drafts_by_request
from tests.harness.engine import BLOCK, Request, Setup, run_in_child
from tests.harness.launching import assert_left_to_the_host, create_config
from tests.hosts.test_host_fixes import WRONG_TEXT
from tests.models.experts import DEPTH, change_weights

pytestmark = pytest.mark.emulated
slow = pytest.mark.slow

SHARDED = Setup(**NO_EXPERTS, **EAGER, **SYNC, pcp=2)


@dataclass(frozen=True)
class Unchunked(Setup):
    def arguments(self, target, draft):
        own = {"enable_chunked_prefill": False, "max_num_batched_tokens": self.max_len}
        own |= {"enable_prefix_caching": self.pcp == 1, "block_size": BLOCK}
        return super().arguments(target, draft) | own


def prompts_beside_a_decode(setup):
    """Where prefixes are cached, the second prompt has one."""
    first = workloads.prompt(2 * BLOCK + 9)
    return [Request(first, 12), Request(first + workloads.prompt(7), 4, arrives_at=2)]


def two_chunks(setup):
    return [Request(workloads.prompt(21), 2, longest_chunk=16)]


def four_rows_beside_two(setup):
    """The length limit trims the second's drafts. Six rows would reshape to two of three."""
    last = Request(workloads.prompt(setup.max_len - 3), 3, arrives_at=1)
    return [Request(workloads.prompt(5), 40), last]


@pytest.mark.parametrize(
    ("setup", "workload", "symptom"),
    [
        (
            Unscaled(**NO_EXPERTS, **EAGER, dtype="float16", without_fix="prompt_type"),
            two_chunks,
            "npu_paged_cache_load: unsupported dtypes",
        ),
        (Setup(**MLA_DRAFT, **EAGER, without_fix="target_angles"), workloads.steady, WRONG_TEXT),
        pytest.param(
            replace(SHARDED, without_fix="ragged_decode"),
            four_rows_beside_two,
            "a query length exceeds S",
            marks=slow,
        ),
        pytest.param(
            Unchunked(**NO_EXPERTS, **EAGER, without_fix="whole_prompts"),
            prompts_beside_a_decode,
            "too few block-table rows",
            marks=slow,
        ),
    ],
    ids=["prompt_type", "target_angles", "ragged_decode", "whole_prompts"],
)
def test_the_host_fails_without(open_bench, setup, workload, symptom):
    with open_bench(setup) as bench, pytest.raises((AssertionError, RuntimeError), match=symptom):
        bench.run_exactly(workload(setup))


@slow
@pytest.mark.parametrize("pcp", [1, 2])
def test_without_chunked_prefill(open_bench, pcp):
    setup = Unchunked(**NO_EXPERTS, **EAGER, pcp=pcp)
    with open_bench(setup) as bench:
        run = bench.run_exactly(prompts_beside_a_decode(setup))
    assert any(len(step["requests"]) == 2 and not all(step["offered"]) for step in run.steps)
    assert run.cached_tokens[1] == (BLOCK if pcp == 1 else 0)


@slow
def test_a_ragged_batch_whose_rows_divide_evenly(open_bench):
    with open_bench(SHARDED) as bench:
        run = bench.run_exactly(four_rows_beside_two(SHARDED))
    assert [4, 2] in [step["scheduled"] for step in run.steps]


@dataclass(frozen=True)
class Keen(Setup):
    """The MTP layer leans on attention, and that on the angles, so that a fault changes the ids."""

    def build(self, folder):
        def sharpen(weights):
            attention = f"model.layers.{DEPTH}.self_attn"
            weights[f"{attention}.o_proj.weight"] *= 4
            weights[f"{attention}.q_b_proj.weight"].view(HEADS, 192, -1)[:, 128:] *= 4

        target, draft = super().build(folder)
        change_weights(target, sharpen)
        return target, draft


def shortfalls_of_drafts(run, reference):
    """How far each draft's logit lies below the best, given the drafts before it."""
    for request, output, drafts in zip(
        run.requests, run.outputs, drafts_by_request(run), strict=True
    ):
        tokens = request.prompt + output
        _, states = reference.run_target(tokens)
        for row in (draft.row for draft in drafts if draft.row.known <= len(tokens)):
            _, logits = reference.draft(tokens[: row.known], states, len(row.drafts), row.drafts)
            yield from (logits.amax(1) - logits[range(len(logits)), row.drafts]).tolist()


@pytest.mark.parametrize(
    "change",
    [EAGER, pytest.param({}, marks=slow), pytest.param({"pcp": 2, **SYNC}, marks=slow)],
    ids=["eager", "graph", "pcp"],
)
def test_the_stock_drafter_drafts_wrongly_and_with_many_ops(open_bench, change):
    """The host rounds prompts to bfloat16, so a draft counts as wrong only beyond that rounding."""
    setup = Keen(**NO_EXPERTS, **change, plugin=False)
    with open_bench(setup) as bench:
        run = bench.engine.generate(workloads.steady(setup), count_ops=True)
    assert_output_is_the_targets(run, bench.reference, "bfloat16")
    shortfalls = list(shortfalls_of_drafts(run, bench.reference))
    wrong = sum(shortfall > TOLERANCE["bfloat16"] for shortfall in shortfalls)
    print(f"{wrong} of {len(shortfalls)} drafts are wrong")
    assert wrong
    ops = {len(step["cost"].ops) for step in run.steps if all(step["offered"])}
    print("eager ops in a decode step:", sorted(ops))
    assert min(ops) > 50


@slow
def test_ours_drafts_exactly_with_the_same_model(open_bench):
    with open_bench(Keen(**NO_EXPERTS, **EAGER)) as bench:
        bench.run_exactly(workloads.steady(bench.setup))


@pytest.mark.parametrize(
    ("setup", "change", "message"),
    [
        (Setup(**NO_EXPERTS), {"dtype": "float16"}, "float16 for an MLA target"),
        (SHARDED, {"hf_overrides": {"num_attention_heads": 20}}, "with 20 MLA heads on a rank"),
        (Setup(**MLA_DRAFT), {"hf_overrides": {"num_hidden_layers": 2}}, "inputs of layers 1 to 1"),
    ],
    ids=["float16", "heads", "layers"],
)
def test_refusal(tiny_pair, setup, change, message):
    with pytest.raises(RuntimeError, match=f"(?s)UnsupportedSetup: .*{message}"):
        run_in_child(create_config, setup.arguments(*tiny_pair(setup)) | change)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({}, None),
        ({"model_type": "deepseek_v3"}, "for an MTP layer"),
        ({"q_lora_rank": None}, "Set q_lora_rank"),
        ({"kv_lora_rank": 256}, "take only 512"),
        ({"v_head_dim": 64}, "kv_b_proj.weight is"),
        ({"rope_parameters": {"rope_type": "linear", "factor": 4}}, "as YaRN"),
        ({"norm_before_fc": True}, "ignores norm_before_fc"),
    ],
)
def test_the_rules_of_a_draft_with_mla(tiny_pair, change, message):
    target, draft = tiny_pair(Setup(**MLA_DRAFT))
    config = DraftConfig(read_config(draft) | change)
    found = families.findings(
        "eagle3", Pair(Target.read(target, None), config, read_tensors(draft))
    )
    fatal = " ".join(finding.message for finding in found if finding.level == "fatal")
    assert message in fatal if message else not fatal


def test_a_draft_with_mla_is_left_to_the_host_for_a_target_without_it(tiny_pair):
    (target, _), (_, draft) = tiny_pair(Setup()), tiny_pair(Setup(**MLA_DRAFT))
    assert_left_to_the_host(Setup().arguments(target, draft), "a draft with MLA for a target")
