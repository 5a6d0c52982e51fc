"""The plugin in a process of the user's: harmless when off, and safe to fork when on."""

import os
import subprocess
import sys

import psutil
import pytest
import torch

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
