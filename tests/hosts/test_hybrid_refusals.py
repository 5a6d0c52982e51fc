"""What would give a hybrid target wrong text stops its launch, before weights load."""

import os

import pytest

from tests.contract.rows.experts import FLASHCOMM
from tests.contract.rows.hybrid import MOE, Hybrid
from tests.harness.engine import Setup, run_in_child
from tests.harness.launching import assert_left_to_the_host, create_config

pytestmark = pytest.mark.xdist_group(__name__)


def create_config_with(environment, arguments):
    os.environ.update(environment)
    create_config(arguments)


def test_refusals(tiny_pair):
    """One launch names every cause."""
    setup = Hybrid(pcp=2, interleave=512, dtype="float16", role="producer", prefix_caching=True)
    arguments = setup.arguments(*tiny_pair(setup)) | {
        "block_size": 512,
        "mamba_cache_dtype": "float32",
        "hf_overrides": {"linear_conv_kernel_dim": 3},
    }
    with pytest.raises(RuntimeError, match="UnsupportedSetup") as refusal:
        run_in_child(create_config_with, {"VLLM_SSM_CONV_STATE_LAYOUT": "DS"}, arguments)
    causes = (
        "linear_conv_kernel_dim=3",
        "a KV connector with prefix caching",
        "float16 for a target with recurrent layers",
        "--mamba-cache-dtype float32",
        "VLLM_SSM_CONV_STATE_LAYOUT=DS",
        "unless a block has 256 tokens",
    )
    assert [cause for cause in causes if cause not in str(refusal.value)] == []


def test_another_kind_of_draft_is_left_to_the_host(tiny_pair):
    (target, _), (_, draft) = tiny_pair(Hybrid()), tiny_pair(Setup())
    arguments = Hybrid(method="eagle3").arguments(target, draft)
    assert_left_to_the_host(arguments, "the method eagle3 on a target with recurrent layers")


def test_a_connector_with_prefix_caching_is_left_to_the_host(tiny_pair):
    setup = Hybrid(role="producer", prefix_caching=True)
    assert_left_to_the_host(setup.arguments(*tiny_pair(setup)), "connector with prefix caching")


def test_flashcomm_needs_the_path_that_embeds_images(tiny_pair):
    setup = Hybrid(**MOE, **FLASHCOMM)
    with pytest.raises(RuntimeError, match=r"FlashComm on .* takes no images.*Leave out"):
        run_in_child(create_config, setup.arguments(*tiny_pair(setup)))
