"""What is not supported stops the launch, before weights load, and says why."""

from dataclasses import fields
from importlib import metadata
from unittest.mock import patch

import pytest

from ascend_spec.config import Options, UnsupportedSetup
from ascend_spec.hosts.common import adapter, refusals
from ascend_spec.hosts.v1 import support
from tests.harness.engine import Setup, run_in_child

pytestmark = pytest.mark.xdist_group(__name__)

SYNC = {"async_scheduling": False}  # or the host refuses first


def create_config(arguments):
    from vllm import EngineArgs

    EngineArgs(**arguments).create_engine_config()


def speculative(**settings):
    return {"speculative_config": settings}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"speculative_config": None}, "needs a --speculative-config whose method"),
        (speculative(method="ngram", model=None) | SYNC, "found method 'ngram'"),
        (speculative(num_speculative_tokens=16), "num_speculative_tokens=16: the limit is 15"),
        (speculative(disable_padded_drafter_batch=True) | SYNC, "disable_padded_drafter_batch"),
        (speculative(draft_sample_method="probabilistic"), "draft_sample_method"),
        (speculative(prompt_lookup_max=4), "prompt_lookup_max belongs to a speculative method"),
        (speculative(moe_backend="triton"), "moe_backend"),
        (
            speculative(draft_tensor_parallel_size=1)
            | {"tensor_parallel_size": 2, "additional_config": {"enable_flashcomm1": True}},
            "draft_tensor_parallel_size=1 with FlashComm",
        ),
        ({"compilation_config": {"cudagraph_mode": "FULL"}}, "cudagraph_mode=FULL"),
        ({"compilation_config": {"mode": 0}}, "full graphs with a compilation mode other than"),
        ({"enable_lora": True}, "--enable-lora"),
        ({"enable_prompt_embeds": True}, "--enable-prompt-embeds"),
        ({"enable_sleep_mode": True}, "--enable-sleep-mode"),
        ({"additional_config": {"enable_reduce_sample": True}}, "enable_reduce_sample"),
        ({"additional_config": {"ascend_spec": {"enable": True}}}, "no option 'enable'"),
    ],
)
def test_refusal(tiny_pair, change, message):
    arguments = Setup().arguments(*tiny_pair(Setup()))
    for name, value in change.items():
        arguments[name] = arguments[name] | value if isinstance(value, dict) else value
    with pytest.raises(RuntimeError, match=f"(?s)UnsupportedSetup: .*{message}"):
        run_in_child(create_config, arguments)


def speculative_options():
    from vllm.config import SpeculativeConfig

    return [field.name for field in fields(SpeculativeConfig)]


def test_every_speculative_option_is_honoured_or_refused():
    """A host that gains an option fails here, until we have decided what to do with it."""
    honoured = {"method", "model", "revision", "code_revision", "quantization", "enforce_eager"}
    honoured |= {"num_speculative_tokens", "draft_tensor_parallel_size", "draft_load_config"}
    honoured |= {"rejection_sample_method", "synthetic_acceptance_rates"}
    honoured |= {"synthetic_acceptance_length", "max_model_len"}
    not_for_users = {"tensor_parallel_size", "target_model_config", "target_parallel_config"}
    not_for_users |= {"draft_model_config", "draft_parallel_config"}
    decided = honoured | not_for_users | set(support.ONLY_VALUES)
    rest = set(run_in_child(speculative_options)) - decided
    assert [name for name in rest if not name.startswith(refusals.OTHER_METHODS_KEYS)] == []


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
