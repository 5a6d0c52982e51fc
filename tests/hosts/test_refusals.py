"""On 0.23, what is refused and what is left to the host. published/test_who_drafts.py has more."""

from dataclasses import fields
from importlib import metadata
from unittest.mock import patch

import pytest

from ascend_spec.config import Options, UnsupportedSetup
from ascend_spec.hosts.common import adapter
from ascend_spec.hosts.v1 import support
from tests.harness.engine import Setup, run_in_child
from tests.harness.launching import assert_left_to_the_host, changed, create_config

pytestmark = pytest.mark.xdist_group(__name__)


def speculative(**settings):
    return {"speculative_config": settings}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"compilation_config": {"mode": 0}}, "full graphs with a compilation mode other than"),
        (
            {"prefill_context_parallel_size": 2, "enable_prompt_embeds": True},
            "context parallelism with the host's own drafter.*--enable-prompt-embeds",
        ),
        (
            {
                "enable_lora": True,
                "additional_config": {"ascend_spec": {"enabled": True, "lookup": True}},
            },
            "the option lookup with the host's own loop on vllm-ascend 0.23",
        ),
        (
            {"additional_config": {"ascend_spec": {"enabled": True, "adaptive": True}}},
            "the option adaptive with vllm-ascend 0.23, whose graphs all have one width",
        ),
    ],
)
def test_refusal(tiny_pair, change, message):
    with pytest.raises(RuntimeError, match=f"(?s)UnsupportedSetup: .*{message}"):
        run_in_child(create_config, changed(Setup().arguments(*tiny_pair(Setup())), change))


@pytest.mark.parametrize(
    ("change", "causes"),
    [
        (
            speculative(disable_padded_drafter_batch=True, moe_backend="triton")
            | {"async_scheduling": False},
            ["disable_padded_drafter_batch", "moe_backend"],
        ),
        (speculative(draft_sample_method="probabilistic"), ["probabilistic drafts"]),
        (
            speculative(draft_tensor_parallel_size=1)
            | {"tensor_parallel_size": 2, "additional_config": {"enable_flashcomm1": True}},
            ["draft_tensor_parallel_size=1 with FlashComm"],
        ),
        ({"additional_config": {"enable_reduce_sample": True}}, ["enable_reduce_sample"]),
    ],
)
def test_left_to_the_host(tiny_pair, change, causes):
    assert_left_to_the_host(changed(Setup().arguments(*tiny_pair(Setup())), change), *causes)


def speculative_options():
    from vllm.config import SpeculativeConfig

    return [field.name for field in fields(SpeculativeConfig)]


def test_every_speculative_option_is_honoured_or_left_to_the_host():
    """A host that gains an option fails here, until we have decided what to do with it."""
    honoured = {"method", "model", "revision", "code_revision", "quantization", "enforce_eager"}
    honoured |= {"num_speculative_tokens", "draft_tensor_parallel_size", "draft_load_config"}
    honoured |= {"rejection_sample_method", "synthetic_acceptance_rates"}
    honoured |= {"synthetic_acceptance_length", "max_model_len"}
    not_for_users = {"tensor_parallel_size", "target_model_config", "target_parallel_config"}
    not_for_users |= {"draft_model_config", "draft_parallel_config"}
    decided = honoured | not_for_users | {*support.ONLY_VALUES, "draft_sample_method"}
    rest = set(run_in_child(speculative_options)) - decided
    assert [
        name for name in rest if not name.startswith(("prompt_lookup_", "suffix_decoding_"))
    ] == []


@pytest.mark.parametrize("config", [None, {}, {"other": 1}, {"ascend_spec": {"enabled": False}}])
def test_off_is_the_default(config):
    assert not Options.parse(config).enabled


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"ascend_spec": True}, "must be an object"),
        *[
            ({"ascend_spec": {"enabled": True, "draft_window": size}}, "from 1 to 2147483647")
            for size in (0, -1, 2**31, 10**30, 1.5, True, "64")
        ],
        ({"ascend_spec": {"enabled": "false"}}, "must be true or false, not 'false'"),
        ({"ascend-spec": {"enabled": True}}, "has the key 'ascend-spec'"),
        ({"ascend_spec.enabled": True}, "has the key 'ascend_spec.enabled'"),
    ],
)
def test_a_mistyped_switch_is_not_ignored(config, message):
    with pytest.raises(UnsupportedSetup, match=message):
        Options.parse(config)


def test_the_two_packages_must_be_of_one_release():
    versions = {"vllm": "0.35.0", "vllm-ascend": "0.23.0"}
    refused = pytest.raises(UnsupportedSetup, match=r"vllm-ascend 0.35.0, but 0.23.0 is installed")
    with patch.object(metadata, "version", versions.get), refused:
        adapter.installed()


def test_only_the_tested_host_releases_are_accepted():
    for version in ("0.23.0", "0.23.0.post1", "0.23.0+empty", "0.35.0", "0.35.0rc1"):
        with patch.object(metadata, "version", return_value=version):
            adapter.installed()
    for version in ("0.22.1", "0.23.0rc1", "0.35.0rc2", "0.36.0"):
        refused = pytest.raises(UnsupportedSetup, match=f"{version} is installed")
        with patch.object(metadata, "version", return_value=version), refused:
            adapter.installed()
