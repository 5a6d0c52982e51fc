"""The tools ask the hub that the installed vLLM would."""

import pytest
from vllm import envs

from ascend_spec.observe import hub


@pytest.mark.parametrize("value", ["1", "true", "True", " true", "0", "yes", ""])
def test_the_choice_of_modelscope(monkeypatch, value):
    monkeypatch.setenv("VLLM_USE_MODELSCOPE", value)
    assert hub._uses_modelscope() == envs.environment_variables["VLLM_USE_MODELSCOPE"]()
