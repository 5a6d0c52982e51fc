"""The faults of vllm-ascend 0.35 under PCP, DCP and pipelines, and in MLA."""

from dataclasses import dataclass

import pytest

from tests.contract.rows.dense import EAGER, SYNC
from tests.contract.rows.experts import DEEPSEEK
from tests.harness import workloads
from tests.harness.engine import Request, Setup
from tests.models.experts import change_config, change_weights

pytestmark = [pytest.mark.emulated, pytest.mark.slow]

REQUESTS = [Request(workloads.prompt(9), 24)]


@dataclass(frozen=True)
class Tied(Setup):
    """The variant is the target's architecture."""

    def build(self, folder):
        target, draft = super().build(folder)
        names = {
            "architectures": [f"{self.variant}ForCausalLM"],
            "model_type": self.variant.lower(),
        }
        change_config(target, **names, tie_word_embeddings=True, sliding_window=None)
        change_weights(target, lambda weights: weights.pop("lm_head.weight"))
        return target, draft


@pytest.mark.parametrize(
    ("setup", "symptom"),
    [
        (Setup(pcp=2, **EAGER, without_fix="sharded_embedding"), "is invalid for input of size"),
        (Setup(**DEEPSEEK, **EAGER, without_fix="prompt_type"), "draft logits differ"),
        (
            Setup(**DEEPSEEK, tp=2, dcp=2, **EAGER, without_fix="rejected_keys"),
            "draft logits differ",
        ),
        (Setup(pp=2, **EAGER, without_fix="stage_lengths"), "output token .* not the reference's"),
        (Setup(**DEEPSEEK, pp=2, **EAGER, **SYNC, without_fix="early_drafts"), "out of range"),
    ],
    ids=["sharded_embedding", "prompt_type", "rejected_keys", "stage_lengths", "early_drafts"],
)
def test_the_host_fails_without(open_bench, setup, symptom):
    with pytest.raises((AssertionError, RuntimeError), match=symptom), open_bench(setup) as bench:
        bench.run_exactly(REQUESTS)


def test_a_tied_llama_is_exact_under_pcp(open_bench):
    with open_bench(Tied(variant="Llama", pcp=2, **EAGER)) as bench:
        bench.run_exactly(REQUESTS)


def test_a_sharded_head_that_is_tied_to_a_whole_embedding_is_refused(open_bench, capsys):
    with pytest.raises(RuntimeError):
        open_bench(Tied(variant="Mistral", pcp=2, **EAGER))
    assert "but not the embedding that it is tied to" in capsys.readouterr().out
