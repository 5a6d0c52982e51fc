"""The rows of vllm-ascend 0.35."""

from dataclasses import dataclass, replace

from tests.contract.rows.blocks import (
    DFLASH,
    NO_WAIT,
    Blocks,
    BlocksWithLookup,
    HybridBlocks,
    SparseBlocks,
)
from tests.contract.rows.dense import (
    BASICS,
    BY_BLOCK,
    DEFAULT_MODE,
    EAGER,
    EVERYTHING,
    MTP,
    NOTHING,
    SYNC,
)
from tests.contract.rows.experts import DEEPSEEK, DP, GLM, MINIMAX, QWEN
from tests.contract.rows.hybrid import MOE, QWEN3_5, Hybrid, QuantisedHybrid
from tests.contract.rows.latent import GQA_DRAFT, MLA_DRAFT
from tests.contract.rows.lookup import WithLookup
from tests.contract.rows.quantised import W4A8, W8A8, Quantised
from tests.contract.rows.sliding import GPT_OSS, SEVERAL_LAYERS, Sliding
from tests.contract.rows.sparse import INT8, SHARED, QuantisedSparse, Sparse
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
QUAROT = Quantised(**QWEN, **W8A8, rotated=True, draft_norm="norm_before_fc")
FLASH = Setup(family="qwen3", chip="A3", dtype="bfloat16")
CACHING, GLM_5 = Hybrid(prefix_caching=True), Sparse(variant="glm")
QUANTISED_GLM_5 = QuantisedSparse(variant="glm", **W8A8, **INT8)
DSPARK = BlocksWithLookup(**NO_WAIT)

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
    WithImages(family="qwen3_omni"): "steady",
    WithImages(family="kimi_k25"): NOTHING,
    FLASH: "steady",
}
ROWS |= {
    DSPARK: f"{BASICS} block_edges short_prompts",
    Blocks(): "steady",
    Blocks(**DFLASH, **NO_WAIT, slides=True): "steady",
    Blocks(**DFLASH, second=True, **NO_WAIT): NOTHING,
    Blocks(**DFLASH, slides=True, **EAGER, **SYNC): NOTHING,
    Blocks(**NO_WAIT, tp=2): NOTHING,
    Blocks(**NO_WAIT, pcp=2): NOTHING,
    Blocks(**NO_WAIT, dtype="bfloat16", **DEFAULT_MODE): NOTHING,
    Blocks(speculators=True): NOTHING,
    Blocks(**DFLASH, speculators=True, k=3): NOTHING,
    Blocks(chip="A3", dtype="bfloat16"): NOTHING,
    HybridBlocks(**NO_WAIT): NOTHING,
    SparseBlocks(**NO_WAIT): NOTHING,
    SparseBlocks(wait_for_lengths=True): NOTHING,
}
ROWS |= {
    QWEN3_5: "steady costs",
    CACHING: "steady",
    Hybrid(family="qwen3_5", dtype="bfloat16", images=True, **DEFAULT_MODE): NOTHING,
    Hybrid(**MOE, **EAGER): NOTHING,
    Hybrid(**MOE, tp=2, **SYNC): NOTHING,
    Hybrid(**MOE, **DP): NOTHING,
    GLM_5: "steady",
    Sparse(**INT8, **DEFAULT_MODE): NOTHING,
    Sparse(**SHARED, tp=2, **SYNC): NOTHING,
    Sparse(variant="glm", **DP): NOTHING,
    Sparse(variant="glm", pcp=2, **BY_BLOCK): NOTHING,
    Sparse(variant="glm", tp=2, dcp=2, **BY_BLOCK): NOTHING,
}
ROWS |= {
    QUAROT: "steady",
    Quantised(**GLM, **W8A8): NOTHING,
    Quantised(**DEEPSEEK, **W4A8, tp=2): NOTHING,
    Quantised(**MINIMAX, weights="dynamic"): NOTHING,
    QuantisedHybrid(family="qwen3_5", **W8A8): NOTHING,
    QUANTISED_GLM_5: NOTHING,
}
ROWS |= {
    Setup(**DEEPSEEK, tp=2, dcp=2): "steady",
    Setup(pp=2): "steady",
    Setup(**DEEPSEEK, pp=2, **SYNC): NOTHING,
    Hybrid(family="qwen3_5", pp=2): NOTHING,
    Sparse(variant="glm", pp=2): NOTHING,
}

# tests/runner_v2/test_hand_over.py runs these.
DECODE_NODES = {
    Setup(role="consumer"): EVERYTHING,
    replace(QWEN3_5, role="consumer"): NOTHING,
    replace(GLM_5, role="consumer"): NOTHING,
    Setup(**DEEPSEEK, role="consumer"): NOTHING,
    Quantised(**GLM, **W8A8, role="consumer"): NOTHING,
    Blocks(**NO_WAIT, role="consumer"): NOTHING,
}
