"""`compare --against reference` on quantised checkpoints."""

import pytest

from ascend_spec.observe.against_reference import Limits, reference_side
from ascend_spec.observe.comparison import Comparison
from ascend_spec.observe.runs import Launch
from ascend_spec.observe.tolerance import Tolerance
from ascend_spec.tools import engines
from ascend_spec.tools.compare import command as compare
from tests.contract.rows.experts import DEEPSEEK, GLM
from tests.contract.rows.quantised import QUAROT, W4A8, W8A8, Quantised
from tests.harness.workloads import prompt
from tests.tools.conftest import small_engine

pytestmark = pytest.mark.slow

FLAGS = ("--dtype", "bfloat16", "--max-num-seqs", 4)


@pytest.mark.parametrize(
    "setup", [QUAROT, Quantised(**GLM, **W8A8), Quantised(**DEEPSEEK, **W4A8)], ids=str
)
def test_a_sound_drafter_passes(tool, tiny_pair, setup):
    own = ["--method", setup.method, "--against", "reference", "--max-tokens", 24, "--json"]
    code, result = tool("compare", *small_engine(*tiny_pair(setup)), *FLAGS, *own)
    print(result["logit_error"], result["near_ties"], result["compared_drafts"])
    assert (code, result["first_fault"]) == (0, None)
    assert result["compared_drafts"] > 50


@pytest.mark.emulated
def test_a_sabotaged_drafter_fails(tiny_pair):
    pair, prompts = tiny_pair(QUAROT), [prompt(length) for length in (9, 20, 31)]
    flags = tuple(map(str, [*small_engine(*pair)[4:], *FLAGS]))
    launch = Launch(*map(str, pair), flags=flags, observer="tests.tools.faulty_tracer.FaultyTracer")

    def faults(engine):
        ours = compare.record(engine, "ours", prompts, max_tokens=8)
        theirs = reference_side(
            QUAROT.reference(*pair), prompts, ours, Limits(QUAROT.max_len, QUAROT.k)
        )
        tolerance = Tolerance("bfloat16", layers=6, quantised=True)
        return {
            each.field for each in Comparison(prompts, ours, theirs, tolerance).agreement().faults
        }

    with engines.started(launch) as engine:
        assert not faults(engine)
        for fault, field in [
            (("slip", "position"), "positions"),
            (("poison", "tokens", 0, 1), "the draft"),
        ]:
            engine.call("ask_workers", "sabotage", *fault)
            assert field in str(faults(engine))
            engine.call("ask_workers", "repair")
