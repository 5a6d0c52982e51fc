"""The plugin in a process of the user's: harmless when off, and safe to fork when on."""

import importlib
import os
import re
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import torch

from ascend_spec.config import UnsupportedSetup
from ascend_spec.hosts.common import refusals, wrapping
from ascend_spec.hosts.v1 import fixes, install
from ascend_spec.processes import killed_afterwards
from tests.harness.engine import Setup, run_in_child
from tests.tools.drafts import load, save

# A host in which most of what we hook has gone, and the rest takes other arguments.
OTHER_HOST = {
    "vllm/entrypoints/openai/api_server.py": "",
    "vllm/v1/core/sched/scheduler.py": "",
    "vllm/v1/worker/worker_base.py": "class WorkerBase:\n    pass",
    "vllm/engine/arg_utils.py": (
        "class EngineArgs:\n    def create_engine_config(self, *, new): return new"
    ),
}
USE_IT = """
from ascend_spec.plugin import register
register()
import vllm.entrypoints.openai.api_server, vllm.v1.core.sched.scheduler
from vllm.engine.arg_utils import EngineArgs
from vllm.v1.worker.worker_base import WorkerBase
WorkerBase()
arguments = EngineArgs()
print(arguments.create_engine_config(new="stock"))
arguments.additional_config = {"ascend_spec": {"enabled": True}}
arguments.create_engine_config(new="on")
"""


@pytest.mark.parametrize("version", ["0.36.0", "0.11.0rc1", "nightly"])
def test_another_host_is_untouched_until_the_plugin_is_switched_on(tmp_path, version):
    files = OTHER_HOST | {"vllm/__init__.py": ""}
    files["vllm-0.dist-info/METADATA"] = f"Name: vllm\nVersion: {version}"
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    result = subprocess.run(
        [sys.executable, "-c", USE_IT], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.stdout == "stock\n", result.stderr
    assert (
        f"UnsupportedSetup: ascend-spec is tested with vllm 0.23.0 or 0.35.0, but {version} is"
        in result.stderr
    )


OFFLINE = """
import ast, sys
from vllm import LLM, SamplingParams

llm = LLM(**ast.literal_eval(sys.argv[1]))
llm.generate("Hello", SamplingParams(temperature=0, max_tokens=4, ignore_eos=True))
assert llm.collective_rpc("ascend_spec_stats")[0]["eager_steps"] > 0
"""


def with_a_large_vocabulary_mask(pair, folder, pickled=False):
    """A full-size draft's `t2d` is long enough for torch to use all its threads on."""
    config, weights = load(pair[1])
    mask = torch.zeros(150_000, dtype=torch.bool)
    mask[weights["d2t"] + torch.arange(len(weights["d2t"]))] = True
    return save(folder, config, weights | {"t2d": mask}, pickled)


@pytest.mark.emulated
def test_an_offline_engine_starts_in_a_plain_environment(tiny_pair, tmp_path):
    """vLLM forks it. If the parent has started OpenMP's threads by then, it hangs for ever."""
    target, _ = pair = tiny_pair(Setup())
    arguments = Setup(mode="NONE").arguments(
        target, with_a_large_vocabulary_mask(pair, tmp_path / "draft")
    )
    del arguments["worker_extension_cls"]
    unset = ("OMP_NUM_THREADS", "VLLM_ENABLE_V1_MULTIPROCESSING")
    env = {name: value for name, value in os.environ.items() if name not in unset}
    with subprocess.Popen([sys.executable, "-c", OFFLINE, repr(arguments)], env=env) as job:
        try:
            assert job.wait(timeout=400) == 0
        finally:
            if job.poll() is None:
                with killed_afterwards(psutil.Process(job.pid)):
                    pass


def threads_and_launches_after(arguments):
    import torch_npu
    from vllm import EngineArgs

    torch.set_num_threads(4)
    EngineArgs(**arguments).create_engine_config()
    return psutil.Process().num_threads(), torch_npu.emulator_counters()["launches"]


@pytest.mark.emulated
@pytest.mark.parametrize("pickled", [False, True])
def test_the_launch_checks_start_no_thread_and_touch_no_device(tiny_pair, tmp_path, pickled):
    target, _ = pair = tiny_pair(Setup())
    draft = with_a_large_vocabulary_mask(pair, tmp_path / "draft", pickled)
    ours, stock = (
        run_in_child(threads_and_launches_after, Setup(plugin=on).arguments(target, draft))
        for on in (True, False)
    )
    assert ours == stock


def written_for(path):
    if path.parts[-4] == "common":  # some of its functions are those of another host
        return importlib.import_module(".".join(path.with_suffix("").parts[-6:])).WRITTEN_FOR
    return dict(re.findall(r'"([\w.]+:[\w.]+)": "([0-9a-f ]+)"', path.read_text()))


@pytest.mark.parametrize("path", [*fixes.FILES, Path(install.__file__)], ids=lambda path: path.stem)
def test_a_fix_names_each_host_function_that_it_wraps(path):
    declared = written_for(path)
    assert declared or "WRITTEN_FOR" in path.read_text()
    wrapped = re.findall(r'around\(\s*[\w.]+,\s*"(\w+)"', path.read_text())
    assert set(wrapped) <= {re.split("[:.]", name)[-1] for name in declared}
    assert list(wrapping.changed_functions(declared)) == []


def test_no_two_fixes_share_a_name():
    assert len({path.stem for path in fixes.FILES}) == len(fixes.FILES)


def test_a_host_function_that_has_changed_or_gone_stops_the_launch(tmp_path, monkeypatch):
    sources = {"first": "return 1", "same": "return 1", "patched": "return 2"}
    (tmp_path / "a_host").mkdir()
    (tmp_path / "a_host/__init__.py").touch()
    for name, body in sources.items():
        (tmp_path / f"a_host/{name}.py").write_text(
            f"# {name}\nclass A:\n  def f(self):\n    {body}\n"
        )
    monkeypatch.syspath_prepend(tmp_path)
    known = wrapping.fingerprint("a_host.first:A.f")
    refusals.check_functions({"a fix": {"a_host.same:A.f": known}})
    for function in ("a_host.patched:A.f", "a_host.same:A.g", "a_host.gone:A.f"):
        with pytest.raises(UnsupportedSetup, match=f"{function}, which a fix relies on"):
            refusals.check_functions({"a fix": {function: known}})


def start_on_a_patched_host(arguments):
    from vllm import EngineArgs

    from ascend_spec.observe import session

    functions = fixes.by_name()["stale_results"].WRITTEN_FOR
    functions[next(iter(functions))] = "0"
    session.start_with(EngineArgs(**arguments))
    return session.ask_workers("drafter_class")


def test_a_worker_makes_that_check_unless_told_not_to(tiny_pair):
    arguments = Setup(mode="NONE").arguments(*tiny_pair(Setup()))
    with pytest.raises(RuntimeError, match="update_from_output, which the fix stale_results"):
        run_in_child(start_on_a_patched_host, arguments)
    arguments["additional_config"]["ascend_spec"]["check_host"] = False
    assert run_in_child(start_on_a_patched_host, arguments) == ["AscendSpecProposer"]
