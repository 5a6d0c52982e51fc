"""Targets with recurrent layers, and their MTP drafts."""

from dataclasses import dataclass

import torch
from transformers import AutoModelForImageTextToText, Qwen2VLImageProcessor

from ascend_spec.reference.dense import layer_inputs
from ascend_spec.reference.qwen3_next_mtp import DenseQwen3NextMtp
from tests.contract.rows.dense import DCP, DEFAULT_MODE, EAGER, NOTHING, SYNC
from tests.contract.rows.experts import DP, FLASHCOMM
from tests.contract.rows.quantised import Quantised
from tests.harness.engine import BLOCK, RUNNER_V2, Setup
from tests.harness.images import pictures, rotary_positions
from tests.models.qwen3_next import STATE_GROUPS
from tests.models.qwen3_vl import IMAGE, PICTURES


class WithImages(DenseQwen3NextMtp):
    """On 0.23 the draft embeds an image's tokens as any others, but at the image's positions."""

    def __init__(self, target, draft):
        super().__init__(target, draft)
        self._whole = AutoModelForImageTextToText.from_pretrained(target, dtype=torch.float32).model

    @torch.no_grad()
    def run_target(self, tokens):
        if IMAGE not in tokens:
            return super().run_target(tokens)
        with layer_inputs(self._whole.language_model) as inputs:
            states = self._whole(
                torch.tensor([tokens]),
                position_ids=rotary_positions(tokens, len(tokens))[:, None],
                use_cache=False,
                **Qwen2VLImageProcessor(**PICTURES)(images=pictures(tokens), return_tensors="pt"),
            ).last_hidden_state[0]
        self._embeds = inputs[0]
        return self.target.lm_head(states), states

    def draft(self, tokens, *args):
        self._tokens = tokens
        return super().draft(tokens, *args)

    def _embed(self, ids):
        embeds = super()._embed(ids)
        if RUNNER_V2 and IMAGE in self._tokens:
            rows = [at for at, token in enumerate(self._tokens[1:]) if token == IMAGE]
            embeds[rows] = self._embeds[1:][rows]
        return embeds

    def _positions(self, rows):
        return rotary_positions(self._tokens, rows)[:, None]


@dataclass(frozen=True)
class Hybrid(Setup):
    method: str = "mtp"
    family: str = "qwen3_next"
    prefix_caching: bool = False
    state_dtype: str = "auto"
    images: bool = False

    has_states = True

    def __str__(self):
        return f"hybrid+{super().__str__()}"

    @property
    def cannot_provoke(self):
        """The prefix cache holds a state only at a block's edge, so chunks are cut there.

        With sharded keys, a full batch leaves blocks free. hosts/test_hybrid.py preempts there.
        """
        cut = ("tails_beside_a_decode",) if self.prefix_caching else ("shared_prefix",)
        return ("uneven_chunks", *cut, *["preemption"] * (self.span > BLOCK))

    def arguments(self, target, draft):
        """Each request holds K + 1 blocks of states in each group, beside those of its keys."""
        usual = super().arguments(target, draft)
        states = usual["max_num_seqs"] * STATE_GROUPS * (self.k + 1)
        states += STATE_GROUPS  # the host wants a spare one in each, which it never uses
        return usual | {
            "num_gpu_blocks_override": usual["num_gpu_blocks_override"] + states,
            "kv_cache_memory_bytes": 2**28,
            "enable_prefix_caching": self.prefix_caching,
            "mamba_ssm_cache_dtype": self.state_dtype,
            "language_model_only": self.family == "qwen3_5" and not self.images,
        }

    def reference(self, target, draft):
        return WithImages(target, draft) if self.images else super().reference(target, draft)

    def _transfer(self, target):
        own = {"kv_connector_module_path": "tests.harness.state_connector"}
        return super()._transfer(target) | own | {"kv_connector": "StateConnector"}


@dataclass(frozen=True)
class QuantisedHybrid(Hybrid, Quantised):
    dtype: str = "bfloat16"


QWEN3_5 = Hybrid(family="qwen3_5")
PCP = Hybrid(family="qwen3_5", pcp=2, images=True)
CACHING = Hybrid(prefix_caching=True, **EAGER, **SYNC)
CACHING_PCP = Hybrid(prefix_caching=True, pcp=2, **DEFAULT_MODE, **SYNC)
MOE = {"family": "qwen3_5", "variant": "moe"}

ROWS = {
    QWEN3_5: "steady costs idle",
    CACHING: "json",
    Hybrid(prefix_caching=True): NOTHING,
    Hybrid(family="qwen3_5", dtype="bfloat16", **DEFAULT_MODE): NOTHING,
    Hybrid(family="qwen3_5", k=1, tp=2, **SYNC): NOTHING,
    Hybrid(tp=2, k=5): NOTHING,
    Hybrid(**DP): NOTHING,
    Hybrid(family="qwen3_5", **DCP): NOTHING,
    PCP: "steady",
    CACHING_PCP: NOTHING,
    # With one KV head, a block is larger than the kernel's, as in every published checkpoint.
    Hybrid(family="qwen3_5", pcp=3, k=1, kv_heads=1, **EAGER): NOTHING,
    Hybrid(**MOE, **DCP, pcp=2, ep=True, images=True): NOTHING,
    Hybrid(**MOE): NOTHING,
    Hybrid(**MOE, **DP): NOTHING,
    Hybrid(**MOE, **FLASHCOMM, images=True): NOTHING,
    Hybrid(**MOE, **FLASHCOMM, **DEFAULT_MODE, images=True): NOTHING,
    QuantisedHybrid(family="qwen3_5", weights="w8a8", **EAGER): NOTHING,
}
