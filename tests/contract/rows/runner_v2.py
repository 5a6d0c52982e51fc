"""The rows of vllm-ascend 0.35."""

from dataclasses import dataclass

from tests.contract.rows.dense import BASICS, DEFAULT_MODE, EAGER, EVERYTHING, MTP, NOTHING, SYNC
from tests.contract.rows.experts import DEEPSEEK, DP, GLM, MINIMAX, QWEN
from tests.contract.rows.latent import GQA_DRAFT, MLA_DRAFT
from tests.contract.rows.lookup import WithLookup
from tests.contract.rows.quantised import QUAROT
from tests.contract.rows.sliding import GPT_OSS, SEVERAL_LAYERS, Sliding
from tests.harness.engine import Setup
from tests.harness.images import WithImages


@dataclass(frozen=True)
class LargeBlocks(Setup):
    """Each block of the cache holds two of attention's."""

    block_size: int = 256
    cannot_provoke = ("preemption", "shared_prefix", "uneven_chunks")

    def arguments(self, target, draft):
        return super().arguments(target, draft) | {"block_size": self.block_size}


MROPE_DRAFT, MROPE_SPLIT = WithImages(variant="mrope"), WithImages(variant="mrope", pcp=2)

ROWS = {
    WithLookup(): EVERYTHING,
    WithLookup(pcp=2): f"{BASICS} short_prompts tails uneven json length_limit",
    Setup(k=2, window=40, wait_for_lengths=True, audit=True): f"{BASICS} block_edges",
    Setup(**EAGER, **SYNC, window=60): "steady json preemption",
    Setup(family="qwen3", **DEFAULT_MODE): "steady full_batches",
    Setup(**QWEN): "steady",
    Setup(**DEEPSEEK): f"{BASICS} full_batches",
    Setup(**DEEPSEEK, pcp=2): BASICS,
    Setup(**DEEPSEEK, **DP): "steady idle",
    MROPE_DRAFT: "steady costs",
    SEVERAL_LAYERS: "steady",
    Sliding(): "steady",
    GPT_OSS: "steady",
    Setup(**MTP): "steady",
    Setup(**GLM): "steady",
    Setup(**MINIMAX): "steady",
    Setup(**GQA_DRAFT): "steady",
    Setup(**SYNC, wait_for_lengths=True): NOTHING,
    Setup(pcp=2, window=60, **DEFAULT_MODE, dtype="bfloat16"): NOTHING,
    Setup(pcp=3, k=5, **EAGER): NOTHING,
    Setup(pcp=2, tp=2, audit=True): NOTHING,
    Setup(k=5, method="eagle", mode="PIECEWISE"): NOTHING,
    WithLookup(k=1, draft_keys="yarn_and_an_unused_window"): NOTHING,
    LargeBlocks(): NOTHING,
    Setup(**QWEN, pcp=2): NOTHING,
    Setup(**QWEN, tp=2): NOTHING,
    Setup(**QWEN, **DP, **EAGER): NOTHING,
    Setup(**DEEPSEEK, tp=2, ep=True, **DEFAULT_MODE): NOTHING,
    Setup(**DEEPSEEK, **DP, **DEFAULT_MODE, chip="A3"): NOTHING,
    Setup(**DEEPSEEK, **DP, **EAGER, ascend="lmhead_tp"): NOTHING,
    Setup(**DEEPSEEK, **DP, pcp=2): NOTHING,
    Setup(**DEEPSEEK, k=2, window=40, wait_for_lengths=True, pcp=2): NOTHING,
    Setup(**GLM, **DP, eager_draft=True): NOTHING,
    Setup(**MLA_DRAFT, variant="yarn", pcp=2): NOTHING,
    MROPE_SPLIT: NOTHING,
    WithImages(family="qwen3_vl_moe"): NOTHING,
    Sliding(variant="middle"): NOTHING,
    QUAROT: NOTHING,
}
