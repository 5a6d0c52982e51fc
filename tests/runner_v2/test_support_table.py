"""The last column of the table in docs/support.md says what the launch check and the tests do."""

import pytest

from tests.contract.support_table import MODELS, documented, refusal
from tests.harness.engine import run_in_child
from tests.runner_v2.rows import ROWS


@pytest.mark.parametrize("model", MODELS)
def test_the_column_is_the_launchs_verdict(model, tiny_pair):
    setup = MODELS[model][-1 if "Kimi" in model else 0]  # K2.5's tiny processor is for 0.23
    cause = run_in_child(refusal, setup.arguments(*tiny_pair(setup)))
    is_tested = any((row.method, row.family) == (setup.method, setup.family) for row in ROWS)
    assert not cause or cause.startswith("UnsupportedSetup"), cause
    found = "refused" if cause else "tested" if is_tested else "untested"
    assert found == documented(model)["On 0.35"], cause
