"""What a launch gets that names no K, and neither `lookup` nor `adaptive`."""

import pytest
import transformers

from tests.contract.rows.dense import MTP
from tests.contract.rows.experts import DEEPSEEK, DP
from tests.harness.engine import RUNNER_V2, Setup
from tests.harness.launching import changed, decide

ON = {"additional_config": {"ascend_spec": {"enabled": True}}}
TABLE = {"num_speculative_tokens_per_batch_size": [(1, 6, 2)]}
on_035 = pytest.mark.skipif(not RUNNER_V2, reason="0.23 fixes K in any case")


@pytest.mark.parametrize(
    ("setup", "positions"),
    [
        (Setup(mode="NONE"), 5 if RUNNER_V2 else 3),
        (Setup(**MTP, mode="NONE"), 3 if RUNNER_V2 else 1),
    ],
    ids=["eagle3", "mtp"],
)
def test_a_launch_that_names_nothing(tiny_pair, setup, positions):
    arguments = changed(setup.arguments(*tiny_pair(setup)), ON)
    del arguments["speculative_config"]["num_speculative_tokens"]
    decision = decide(arguments)
    assert decision.positions == positions
    assert decision.options == {"lookup": True, "adaptive": RUNNER_V2}
    said = (
        f"K adapts to the load, from 0 to {positions}." if RUNNER_V2 else "K stays fixed, because"
    )
    assert said in str(decision)


@on_035
@pytest.mark.parametrize(
    ("setup", "speculation", "cause"),
    [
        (Setup(**DEEPSEEK, **DP), {}, "experts under data parallelism"),
        (Setup(), TABLE, "num_speculative_tokens_per_batch_size"),
    ],
    ids=["experts", "table"],
)
def test_where_k_cannot_adapt_the_line_says_why_and_asking_is_refused(
    tiny_pair, setup, speculation, cause
):
    arguments = changed(
        setup.arguments(*tiny_pair(setup)), ON | {"speculative_config": speculation}
    )
    assert f"K stays fixed, because of {cause}." in str(decide(arguments))
    asking = {"additional_config": {"ascend_spec": {"enabled": True, "adaptive": True}}}
    with pytest.raises(RuntimeError, match=f"the option adaptive with {cause}"):
        decide(changed(arguments, asking))


@on_035
@pytest.mark.parametrize("name", ["FalconH1", "Mamba2"])  # with attention, and with none
def test_recurrent_layers_of_an_untested_kind_adapt_only_if_asked(tmp_path, name):
    config = getattr(transformers, f"{name}Config")
    config(architectures=[f"{name}ForCausalLM"], dtype="bfloat16").save_pretrained(tmp_path)
    arguments = ON | {"model": str(tmp_path), "skip_tokenizer_init": True, "max_model_len": 512}
    arguments["speculative_config"] = {"method": "ngram", "num_speculative_tokens": 3}
    assert "K stays fixed, because of this target's recurrent" in str(decide(arguments))
    asking = {"additional_config": {"ascend_spec": {"enabled": True, "adaptive": True}}}
    assert decide(changed(arguments, asking)).options["adaptive"]
