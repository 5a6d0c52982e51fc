"""In bfloat16, `compare` and `doctor` fail each smallest fault, and pass a sound drafter."""

import json
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from unittest.mock import patch

import pytest

from ascend_spec.observe import against_reference
from ascend_spec.tools import engines
from ascend_spec.tools.cli import main
from ascend_spec.tools.doctor import command as doctor
from tests.harness.sabotage import SLIPS
from tests.harness.workloads import prompt

pytestmark = [pytest.mark.emulated, pytest.mark.xdist_group(__name__)]

FAULTY = "tests.tools.faulty_tracer.FaultyTracer"
QUICK = ["--max-tokens", "8", "--compilation-config.cudagraph_capture_sizes", "[16]"]


@pytest.fixture(scope="module")
def self_test(tmp_path_factory):
    """Doctor's own engine test: its name, its claim and its command."""
    commands = doctor._commands(tmp_path_factory.mktemp("doctor"))
    name, claim, arguments = next(each for each in commands if each[0] == "engine_compiled")
    return name, claim, [*arguments, *QUICK]


@pytest.fixture(scope="module")
def faults(self_test):
    """The tools' engines stay up between commands. `faults(name)` puts a fault into the graphs."""
    running, start, prepared = {}, engines.started, {}
    with ExitStack() as stack:

        def started(launch):
            if launch.eager not in running:
                running[launch.eager] = stack.enter_context(start(replace(launch, observer=FAULTY)))
            return nullcontext(running[launch.eager])

        def prepare(launch, prompts, tokens, stock=engines.prepare):
            key = repr(prompts)
            prepared[key] = prepared.get(key) or stock(launch, prompts, tokens)
            return prepared[key]

        @contextmanager
        def with_fault(name):
            running[False].call("ask_workers", "sabotage", "slip", name)
            yield
            running[False].call("ask_workers", "repair")

        stack.enter_context(patch.multiple(engines, started=started, prepare=prepare))
        assert main([*self_test[2][2:], "--against", "eager"]) == 0
        yield with_fault


@pytest.fixture
def compare(tool, self_test, faults):
    def run(*flags):
        code, report = tool(*self_test[2][2:], "--json", *flags)
        assert report["dtype"] == "bfloat16"
        return code, report

    return run


def test_a_sound_drafter_passes_on_many_prompts(compare, tmp_path):
    texts = ["".join(chr(33 + token % 90) for token in prompt(3 + 5 * seed)) for seed in range(30)]
    (tmp_path / "p.json").write_text(json.dumps(texts))
    code, report = compare("--prompts", tmp_path / "p.json", "--limit", 30)
    assert (code, report["first_fault"]) == (0, None)
    assert report["compared_drafts"] > 200
    assert 0.05 < report["logit_error"] < 1


FIELDS = {
    "stale table": "block_table[0]",
    "length": "keys",
    "slot": "slots[0]",
    "position": "positions[0]",
}


@pytest.mark.parametrize("slip", SLIPS)
def test_compare_fails(compare, faults, slip):
    with faults(slip):
        by_eager, by_reference = compare("--against", "eager"), compare()
        with patch.object(against_reference, "_expected_inputs", return_value={}):
            by_logits_alone = compare()
    verdicts = (by_eager, by_reference, by_logits_alone)
    assert [(code, report["first_fault"]["position"]) for code, report in verdicts] == [(1, 1)] * 3
    assert by_eager[1]["first_fault"]["field"] == FIELDS[slip]
    assert by_logits_alone[1]["first_fault"]["field"] == "a draft logit"


@pytest.mark.parametrize("slip", [None, *SLIPS])
def test_doctor_fails(tool, self_test, faults, slip, tmp_path, monkeypatch):
    monkeypatch.setattr(doctor, "_commands", lambda scratch: [self_test])
    monkeypatch.setattr(doctor, "_run_test", lambda arguments: (main(arguments[2:]) == 0, ""))
    with faults(slip) if slip else nullcontext():
        code, text = tool("doctor", "--self-test", "--output", tmp_path / "report.json")
    assert (code, "FAULT, first at" in text) == ((1, True) if slip else (0, False))
