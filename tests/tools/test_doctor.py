"""`ascend-spec doctor`, and the assumptions that it tests."""

import json
from contextlib import suppress

import psutil
import pytest
import torch
import torch_npu

from ascend_spec import ops
from ascend_spec.tools.doctor import command as doctor
from ascend_spec.tools.doctor import samplers
from ascend_spec.tools.doctor.assumptions import ASSUMPTIONS


@pytest.mark.parametrize("name", ASSUMPTIONS)
def test_an_assumption_holds(name):
    torch.manual_seed(0)
    ASSUMPTIONS[name]()


@pytest.mark.emulated
def test_a_band_of_one_key_more_is_noticed(monkeypatch):
    attend = torch_npu.npu_fused_infer_attention_score

    def wider(query, pre_tokens, **others):
        return attend(query, pre_tokens=pre_tokens + 1, **others)

    monkeypatch.setattr(torch_npu, "npu_fused_infer_attention_score", wider)
    with pytest.raises(AssertionError, match="not close"):
        ASSUMPTIONS["sliding_window"]()


def test_a_failed_self_test_is_in_the_file_and_the_exit_code(tool, tmp_path, monkeypatch):
    commands = [("sound", "", ["-c", "pass"]), ("crashes", "", ["-c", "raise OSError('507011')"])]
    monkeypatch.setattr(doctor, "_commands", lambda scratch: commands)
    code, text = tool("doctor", "--self-test", "--output", tmp_path / "report.json")
    report = json.loads((tmp_path / "report.json").read_text())
    assert code == 1
    assert (report["format"], report["version"], report["holds"]) == (
        "ascend-spec-doctor",
        1,
        False,
    )
    assert "libascend_spec_ops.so" in text
    assert report["facts"]["host"] == "supported"
    assert [test["holds"] for test in report["self_test"]] == [True, False]
    assert "507011" in report["self_test"][1]["output"]


def test_a_self_test_that_hangs_is_ended_with_its_workers(tmp_path, monkeypatch):
    monkeypatch.setattr(doctor, "_TIMEOUT_S", 2)
    pid_file = tmp_path / "worker"
    hang = "import subprocess, sys; subprocess.run(['sh', '-c', *sys.argv[1:]])"
    worker = ['echo $$ > "$0"; exec sleep 60', str(pid_file)]
    assert doctor._run_test(["-c", hang, *worker]) == (False, "It did not end within 2 s.")
    with suppress(psutil.NoSuchProcess):
        worker = psutil.Process(int(pid_file.read_text()))
        psutil.wait_procs([worker], timeout=1)
        assert worker.status() == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize(
    ("ours_ms", "is_default", "advice"),
    [(1, True, "default is the faster"), (1, False, '": true'), (9, True, '": false')],
)
def test_it_says_which_sampler_to_use(monkeypatch, ours_ms, is_default, advice):
    monkeypatch.setattr(
        samplers, "_time_both", lambda *_, draws: {"ours_ms": ours_ms, "host_ms": 2}
    )
    assert advice in samplers.text(samplers.measure(is_default, is_emulated=False))


@pytest.mark.parametrize("is_default", [True, False])
def test_both_samplers_are_timed(is_default):
    ops.load()
    measured = samplers.measure(is_default, is_emulated=True)
    assert all(min(own["ours_ms"], own["host_ms"]) > 0 for own in measured["timings"])
    assert "say nothing of a card" in measured["advice"]
