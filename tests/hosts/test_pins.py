"""A launch checks the host functions that it relies on, and no others."""

import json
import re
import shutil
from importlib import metadata
from pathlib import Path

import pytest

from ascend_spec.hosts.common import adapter, fixing, pins
from ascend_spec.hosts.common.sources import INSTALLED, Sources
from tests import upgrade
from tests.harness.engine import Setup, run_in_child

STOCK = """
class A:
    def f(self, x=1):
        return f"{x:>{self.width}}" + g(x, "a")
"""
SAME = '''# A licence.
class A:
    def other(self): pass

    def f(
        self,
        x = 1,
    ):
        """Now with a docstring."""
        return (f'{x:>{self.width}}'  # and a comment
                + g(x, 'a',))
'''
CHANGES = [("x=1", "x=1.0"), ('"a"', '"b"'), ("+", "-"), ("    def", "    @cache\n    def")]


def fingerprint(folder, source):
    (folder / "a_host").mkdir(parents=True)
    (folder / "a_host/__init__.py").write_text(source)
    return Sources([folder]).fingerprint("a_host:A.f")


def test_only_a_change_of_syntax_counts(tmp_path):
    sources = [STOCK, SAME, *(STOCK.replace(*change) for change in CHANGES)]
    stock, same, *others = (fingerprint(tmp_path / str(i), own) for i, own in enumerate(sources))
    assert stock == same == "c17a6e69ee54"  # under any version of Python
    assert len({stock, *others}) == 1 + len(CHANGES)
    assert fingerprint(tmp_path / "gone", STOCK.replace("def f", "def g")) is None


def test_the_locks_are_current():
    """`make host-lock` writes them."""
    lock = json.loads((pins.LOCKS / f"{metadata.version('vllm-ascend')}.json").read_text())
    assert lock == upgrade.lock_of(INSTALLED)
    assert all(other.keys() == lock.keys() for other in pins.locks_of(adapter.release()))
    of_any_host = [json.loads(path.read_text()) for path in pins.LOCKS.glob("*.json")]
    assert [name for name in lock if not any(own.get(name) for own in of_any_host)] == []


@pytest.mark.parametrize("path", fixing.FILES, ids=lambda path: path.stem)
def test_a_fix_names_what_it_wraps_and_has_a_test(path):
    declared = fixing.by_name()[path.stem].RELIES_ON
    wrapped = re.findall(r'around\(\s*[\w.]+,\s*"(\w+)"', path.read_text())
    assert declared
    assert set(wrapped) <= {re.split("[:.]", name)[-1] for name in declared}
    assert upgrade.tests_of(path.stem)


def test_no_two_fixes_share_a_name():
    assert len({path.stem for path in fixing.FILES}) == len(fixing.FILES)


def _change(function):
    for lock in pins.locks_of(adapter.release()):
        lock[function] = "another"


def _rehearse(arguments, changed):
    from vllm import EngineArgs

    from ascend_spec.hosts.common import engines

    _change(changed)
    made = []
    warnings = engines.rehearse_launch(EngineArgs(**arguments), False, made.append)
    return warnings, made[0].compilation_config.max_cudagraph_capture_size


def relied_on_by(fix):
    """One that no other part relies on."""
    by_function = upgrade.parts_by_function()
    return next(name for name, parts in by_function.items() if parts == [fix])


@pytest.fixture
def arguments(tiny_pair):
    """A full batch has more rows than the host would capture."""
    own = {"max_num_seqs": 200, "max_num_batched_tokens": 4096, "compilation_config": {}}
    return Setup().arguments(*tiny_pair(Setup())) | own


def test_a_fix_that_this_launch_does_not_apply_is_not_checked(arguments):
    changed = relied_on_by("inherited_window")
    assert run_in_child(_rehearse, arguments, changed) == ([], 800)


def test_a_fix_for_comfort_is_left_out_with_a_warning(arguments):
    changed = relied_on_by("capture_sizes")
    (warning,), largest_graph = run_in_child(_rehearse, arguments, changed)
    assert f"capture_sizes is left out, because the host has changed {changed}. Large" in warning
    assert largest_graph == 512


def _start(arguments, changed):
    from vllm import EngineArgs, LLMEngine

    _change(changed)
    return LLMEngine.from_engine_args(EngineArgs(**arguments)).collective_rpc("ascend_spec_stats")


def test_a_fix_that_guards_the_output_stops_a_worker_unless_it_is_told_not_to(tiny_pair):
    arguments = Setup(mode="NONE").arguments(*tiny_pair(Setup()))
    changed = relied_on_by("stream_deltas")
    with pytest.raises(RuntimeError, match=f"{changed}, which the fix stream_deltas relies on"):
        run_in_child(_start, arguments, changed)
    arguments["additional_config"]["ascend_spec"]["check_host"] = False
    assert len(run_in_child(_start, arguments, changed)) == 1


def _launch_with_a_hook_on(arguments, module, name):
    from vllm import EngineArgs

    from ascend_spec.hosts.common import switch

    switch.hook(module, name, print)
    EngineArgs(**arguments).create_engine_config()


@pytest.mark.parametrize("gone", [("vllm.config.vllm", "VllmConfig.gone"), ("vllm.gone", "f")])
def test_a_hook_whose_target_has_gone_stops_the_launch(arguments, gone):
    with pytest.raises(RuntimeError, match=f"(?s)have gone:\n  - {':'.join(gone)}\n"):
        run_in_child(_launch_with_a_hook_on, arguments, *gone)
    arguments["additional_config"]["ascend_spec"]["enabled"] = False
    run_in_child(_launch_with_a_hook_on, arguments, *gone)


def test_maintainers_see_what_a_release_changes_and_which_tests_settle_it(tmp_path, capsys):
    import vllm

    def python_alone(folder, names):
        return [name for name in names if "." in name and not name.endswith(".py")]

    new = shutil.copytree(Path(vllm.__file__).parent, tmp_path / "vllm", ignore=python_alone)
    outputs = new / "v1/engine/output_processor.py"
    source = outputs.read_text().replace("def get_nowait(", "def take(")
    outputs.write_text(source.replace("self.ready.set()", "self.ready.clear()", 1))
    upgrade.main(["diff", str(tmp_path)])
    report = capsys.readouterr().out
    assert "RequestOutputCollector.get_nowait has gone.\n  stream_deltas: tests/" in report
    assert re.search(r"(?s)Collector.put has changed.*\n\+ +self.ready.clear\(\)", report)
    assert re.search(r"\n2 of \d+ pinned functions differ", report)
    with pytest.raises(SystemExit, match=r"No lock was written, since .*get_nowait"):
        upgrade.main(["lock", str(tmp_path), "--release", "9.9"])
