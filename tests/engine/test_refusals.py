"""What is not supported stops the launch, before weights load, and says why."""

from importlib import metadata
from unittest.mock import patch

import pytest

from ascend_spec.config import Options, UnsupportedSetup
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
        ({"speculative_config": None}, 'needs a --speculative-config with "method": "eagle3"'),
        (speculative(method="ngram", model=None) | SYNC, "found method 'ngram'"),
        (speculative(num_speculative_tokens=16), "num_speculative_tokens=16: the limit is 15"),
        (speculative(disable_padded_drafter_batch=True) | SYNC, "disable_padded_drafter_batch"),
        (speculative(draft_sample_method="probabilistic"), "draft_sample_method"),
        (speculative(max_model_len=64), "max_model_len=64 in the speculative config"),
        (
            speculative(rejection_sample_method="synthetic", synthetic_acceptance_length=2),
            "rejection_sample_method='synthetic'",
        ),
        (
            speculative(draft_tensor_parallel_size=1) | {"tensor_parallel_size": 2},
            "draft_tensor_parallel_size",
        ),
        ({"compilation_config": {"cudagraph_mode": "FULL"}}, "cudagraph_mode=FULL"),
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
    with pytest.raises(UnsupportedSetup, match=message):
        run_in_child(create_config, arguments)


@pytest.mark.parametrize("config", [None, {}, {"other": 1}, {"ascend_spec": {"enabled": False}}])
def test_off_is_the_default(config):
    assert not Options.parse(config).enabled


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"ascend_spec": True}, "must be an object"),
        ({"ascend_spec": {"enabled": "false"}}, "must be true or false, not 'false'"),
        ({"ascend-spec": {"enabled": True}}, "has the key 'ascend-spec'"),
        ({"ascend_spec.enabled": True}, "has the key 'ascend_spec.enabled'"),
    ],
)
def test_a_mistyped_switch_is_not_ignored(config, message):
    with pytest.raises(UnsupportedSetup, match=message):
        Options.parse(config)


def test_only_the_tested_host_release_is_accepted():
    for version in ("0.23.0", "0.23.0.post1", "0.23.0+empty"):
        with patch.object(metadata, "version", return_value=version):
            support.check_versions()
    for version in ("0.22.1", "0.23.0rc1", "0.35.0"):
        refused = pytest.raises(UnsupportedSetup, match=f"{version} is installed")
        with patch.object(metadata, "version", return_value=version), refused:
            support.check_versions()
