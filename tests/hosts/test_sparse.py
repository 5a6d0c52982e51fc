"""Sparse attention in contexts past 2,048 tokens, where keys are dropped, and what is refused.

Public reports that these cover, by their number in vllm-ascend: 10878 (under DSA-CP the positions
shared their lengths and angles), 10700 (GLM with graphs), and 15864 with vLLM's 47238 (a draft
position that reuses other rows' keys).
"""

import shutil
from dataclasses import dataclass, replace

import pytest
import torch
from transformers import AutoModelForCausalLM

from ascend_spec.observe.against_reference import load_reference
from tests.contract.rows.dense import EAGER, SYNC
from tests.contract.rows.sparse import DCP, DSA_CP, GLM, INT8, PCP, SHARED, Sparse
from tests.harness import workloads
from tests.harness.compare import assert_exact
from tests.harness.engine import Request, run_in_child
from tests.harness.launching import assert_left_to_the_host, create_config
from tests.models.experts import change_config

pytestmark = pytest.mark.emulated
slow = pytest.mark.slow

KEPT = 2048
INDEX_CACHE = {"use_index_cache": True, "index_topk_freq": 4}
WRONG = "logits differ|not the reference's"


@dataclass(frozen=True)
class Long(Sparse):
    max_len = KEPT + 256

    def arguments(self, target, draft):
        sizes = {"num_gpu_blocks_override": 24, "max_num_batched_tokens": 1024}
        return super().arguments(target, draft) | sizes


@dataclass(frozen=True)
class IndexCache(Long):
    """As the host's tutorial launches GLM-5. The target's last layer reuses keys, the draft not."""

    def arguments(self, target, draft):
        return super().arguments(target, draft) | {"hf_overrides": INDEX_CACHE}

    def reference(self, target, draft):
        return load_reference(self.method, target, draft, INDEX_CACHE)


@slow
@pytest.mark.parametrize(
    "setup",
    [
        Long(),
        IndexCache(**GLM),
        Long(**GLM, **DSA_CP),
        Long(**GLM, **DCP),
        Long(**SHARED, **PCP),
        Long(**GLM, **INT8, **EAGER),
    ],
    ids=str,
)
def test_keys_are_dropped_as_the_reference_drops_them(open_bench, monkeypatch, setup):
    """The long request decodes beside a short one, so that each position has rows of both."""
    requests = [Request(workloads.prompt(9), 18), Request(workloads.prompt(KEPT + 60), 5)]
    with open_bench(setup) as bench:
        run = bench.run_exactly(requests)
    shared = [step for step in run.steps if len(step["requests"]) == 2 and all(step["offered"])]
    assert shared
    assert all(step["replayed"] == setup.replays_drafts for step in shared)
    if setup.dtype == "float32":
        monkeypatch.setattr(bench.reference, "kept_keys", setup.max_len)
        with pytest.raises(AssertionError, match=WRONG):
            assert_exact(run, bench.reference, setup)


def test_the_reference_picks_the_keys_that_transformers_does(tiny_pair, tmp_path):
    """transformers' GLM-5 rotates halves where the checkpoint has pairs, so it gets new rows."""
    setup, folder = Sparse(**GLM), tmp_path / "model"
    shutil.copytree(tiny_pair(setup)[0], folder)
    change_config(folder, index_topk=8, mlp_layer_types=["dense", "sparse", "sparse"])
    theirs = AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")
    theirs.requires_grad_(False)
    for attention in (layer.self_attn for layer in theirs.model.layers):
        indexer = attention.indexer
        last = [
            attention.q_b_proj.weight.view(4, 256, -1),
            attention.kv_a_proj_with_mqa.weight[None],
        ]
        first = [indexer.wq_b.weight.view(16, 128, -1), indexer.wk.weight[None]]
        first += [indexer.k_norm.weight[None], indexer.k_norm.bias[None]]
        for rotary in [heads[:, -64:] for heads in last] + [heads[:, :64] for heads in first]:
            rotary.copy_(torch.cat((rotary[:, 0::2], rotary[:, 1::2]), dim=1))
    tokens = workloads.prompt(40)
    ours, _ = setup.reference(folder, folder).run_target(tokens)
    torch.testing.assert_close(ours, theirs(torch.tensor([tokens])).logits[0], atol=1e-4, rtol=0)


def test_drafts_are_wrong_without_the_corrected_lengths(open_bench):
    setup = Sparse(**EAGER, without_fix="sparse_lengths")
    with open_bench(setup) as bench, pytest.raises(AssertionError, match="draft logits differ"):
        bench.run_exactly([Request(workloads.prompt(9), 12)])


@slow
def test_an_idle_step_writes_indexer_keys_without_our_fix(open_bench):
    with open_bench(Sparse(**GLM, **DCP, without_fix="idle_indexer")) as bench:
        bench.generate([Request(workloads.prompt(40), 6)])
        before = bench.engine.call("kv_digest")
        bench.engine.call("idle_step")
        assert bench.engine.call("kv_digest") != before


@slow
def test_a_split_prompts_later_chunk_is_wrong_without_our_fix(open_bench):
    """With one position and no decode, the draft itself does not need the fix."""
    setup = Sparse(k=1, **PCP, **EAGER, **SYNC, without_fix="sparse_prompts")
    request = Request(workloads.prompt(40), 1, sampling={"prompt_logprobs": 0})
    with open_bench(setup) as bench:
        bench.run_exactly([request])
        with pytest.raises(AssertionError, match="prompt logprobs differ"):
            bench.run_exactly([replace(request, longest_chunk=20)])


@slow
@pytest.mark.xdist_group(str(Sparse(**SHARED)))
def test_later_positions_attend_to_the_keys_of_the_first(open_bench, monkeypatch):
    with open_bench(Sparse(**SHARED)) as bench:
        run = bench.run_exactly([Request(workloads.prompt(length), 8) for length in (9, 5)])
    monkeypatch.setattr(bench.reference, "shares_choice", False)
    with pytest.raises(AssertionError, match=r"draft logits differ .* position 1"):
        assert_exact(run, bench.reference, bench.setup)


@pytest.mark.parametrize(
    ("change", "overrides", "message"),
    [
        ({**PCP, **INT8}, {}, "enable_sparse_sfa_c8 with prefill.*li_c8 with prefill"),
        ({**PCP, **DSA_CP}, {}, "enable_dsa_cp with prefill context parallelism"),
        ({**PCP, "role": "consumer"}, {}, "prefill context parallelism on a decode node"),
        ({"window": 100}, {}, "draft_window for a draft that picks its own keys"),
        ({"switches": "sparse_li_c8"}, {}, "enable_sparse_li_c8 in another type than bfloat16"),
        ({}, {"index_topk": 1024}, "always picks 2048 keys"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusal(tiny_pair, change, overrides, message):
    setup = replace(Sparse(), **change)
    arguments = setup.arguments(*tiny_pair(setup)) | {"hf_overrides": overrides}
    with pytest.raises(RuntimeError, match=f"(?s)UnsupportedSetup: .*{message}"):
        run_in_child(create_config, arguments)


@pytest.mark.parametrize("stored", [{"index_topk_freq": 4}, {"index_topk_pattern": "FSFS"}])
def test_an_mtp_layer_whose_own_config_reuses_keys_is_left_to_the_host(tiny_pair, tmp_path, stored):
    folder = shutil.copytree(tiny_pair(Sparse())[0], tmp_path / "model")
    change_config(folder, **stored)
    assert_left_to_the_host(Sparse().arguments(folder, folder), "an MTP layer that reuses the keys")
