"""Runs the real engine in a child process, one step at a time."""

import functools
import importlib
import json
import multiprocessing
import os
import random
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
import torch_npu

from ascend_spec.hosts.common import adapter, fixing
from ascend_spec.observe.against_reference import load_reference
from ascend_spec.observe.engine import EngineProcess
from ascend_spec.reference.tiny_models import build_pair
from tests.models.as_published import draft_as_published, target_as_published

EMULATED = hasattr(torch_npu, "emulator_counters")
RUNNER_V2 = adapter.release() == "0.35.0"
PROBE = f"tests.harness.probe_v{2 if RUNNER_V2 else 1}.Probe"
BLOCK = 128
TOKEN_BUDGET = 128
MAX_STEPS_A_REQUEST = 400
WITHOUT_FIX = "ASCEND_SPEC_TEST_WITHOUT_FIX"

# Changes to the tiny draft's config.json, as published drafts have them.
DRAFT_KEYS = {
    "yarn_and_an_unused_window": {
        "sliding_window": 16,
        "use_sliding_window": False,
        "rope_scaling": {
            "rope_type": "yarn",
            "factor": 2.0,  # so that its table ends before the context does
            "attention_factor": 1.05,
            "original_max_position_embeddings": 128,
        },
    },
    "linear": {"rope_scaling": {"rope_type": "linear", "factor": 2.0}},
}


ASCEND_SETTINGS = {
    "": {},
    "flashcomm": {"enable_flashcomm1": True},
    "shared_expert_dp": {"enable_shared_expert_dp": True},
    "lmhead_tp": {"finegrained_tp_config": {"lmhead_tensor_parallel_size": 2}},
}
CHIP_VARIABLE = "ASCEND_SPEC_EMULATED_CHIP"

_reference = functools.cache(load_reference)


@dataclass(frozen=True)
class Setup:
    """An engine and its models. A kind of model with further settings has a subclass."""

    k: int = 3  # 0 is no speculation
    method: str = "eagle3"
    mode: str = "FULL_DECODE_ONLY"
    asynchronous: bool = True
    dtype: str = "float32" if EMULATED else "bfloat16"  # the NPU's attention has no float32
    family: str = "llama"
    variant: str = ""  # of the family's checkpoint
    kv_heads: int = 2
    draft_keys: str = ""
    tp: int = 1
    dp: int = 1  # for targets with experts. The ranks of others share nothing
    ep: bool = False
    chip: str = ""  # of the emulated NPU
    ascend: str = ""  # a key of ASCEND_SETTINGS
    draft_tp: int | None = None
    eager_draft: bool = False
    pcp: int = 1
    dcp: int = 1
    pp: int = 1
    interleave: int = 1
    role: str = ""  # "producer" for a prefill node, "consumer" for a decode node
    forced_length: float = 0  # synthetic acceptance
    grammars: str = "xgrammar"
    window: int | None = None
    wait_for_lengths: bool = False
    audit: bool = False
    sampling_kernel: bool | None = None
    plugin: bool = True
    without_fix: str = ""

    def __str__(self):
        usual = vars(type(self)()) | vars(Setup())
        changed = [f"{k}_{v}" for k, v in vars(self).items() if v != usual[k]]
        return "+".join(changed) or "default"

    @property
    def is_ours(self):
        """Whether our drafter drafts, and not the host's loop."""
        return self.is_ours_on_v2 or not RUNNER_V2

    @property
    def is_ours_on_v2(self):
        has_flash = self.family == "qwen3" and self.chip == "A3" and self.dtype != "float32"
        return not (self.dcp > 1 or has_flash or self.family == "deepseek_v32")

    @property
    def replays_drafts(self):
        return self.plugin and self.mode.startswith("FULL") and not self.eager_draft

    @property
    def is_decode_node(self):
        return self.role == "consumer"

    @property
    def span(self):
        """Tokens in one block on every rank."""
        return BLOCK * self.dcp * (1 if RUNNER_V2 else self.pcp)

    @property
    def max_len(self):
        return 3 * self.span

    @property
    def checkpoint(self):
        """Set-ups that agree on this share their files."""
        sizes = (self.kv_heads, self.max_len, self.dtype == "float32")
        return (type(self).build, self.method, self.family, self.variant, self.draft_keys, *sizes)

    def build(self, folder):
        if find_spec(module := f"tests.models.{self.family}"):
            target, draft = importlib.import_module(module).build(folder, self)
        else:
            target, draft = build_pair(
                folder, self.method, self.family, self.kv_heads, self.max_len
            )
        target_as_published(target, self.family, self.variant)
        if draft != target:
            draft_as_published(draft)
        if self.draft_keys:
            path = draft / "config.json"
            path.write_text(json.dumps(json.loads(path.read_text()) | DRAFT_KEYS[self.draft_keys]))
        return target, draft

    def reference(self, target, draft):
        return _reference(self.method, target, draft)

    @property
    def environment(self):
        return {CHIP_VARIABLE: self.chip} if self.chip else {}

    def arguments(self, target, draft):
        """Small enough that a few requests overflow the token budget, the graphs and the cache."""
        window = self.k + 1
        options = {"enabled": self.plugin, "audit": self.audit, "draft_window": self.window}
        options |= {"lookup": False, "adaptive": False}  # their own set-ups switch them on
        options["sampling_kernel"] = self.sampling_kernel
        additional = {"ascend_spec": options | {"wait_for_lengths": self.wait_for_lengths}}
        additional |= ASCEND_SETTINGS[self.ascend]
        return {
            "model": str(target),
            "dtype": self.dtype,
            "max_model_len": self.max_len,
            "max_num_seqs": 6,
            # A decode node pads only a first chunk, and after a prefix hit that is over a block.
            "max_num_batched_tokens": TOKEN_BUDGET * (4 if self.role else 1),
            "num_gpu_blocks_override": 8,
            "gpu_memory_utilization": 0.3,
            "kv_cache_memory_bytes": 2**26,
            "tensor_parallel_size": self.tp,
            "pipeline_parallel_size": self.pp,
            "data_parallel_size": self.dp,
            "enable_expert_parallel": self.ep,
            "prefill_context_parallel_size": self.pcp,
            "decode_context_parallel_size": self.dcp,
            "cp_kv_cache_interleave_size": self.interleave,
            "async_scheduling": self.asynchronous,
            "enforce_eager": self.mode == "NONE",
            "compilation_config": {
                "cudagraph_mode": self.mode,
                "cudagraph_capture_sizes": [window, 2 * window, 4 * window],
            },
            "speculative_config": self._speculation(draft) if self.k else None,
            "additional_config": additional | {"recompute_scheduler_enable": self.is_decode_node},
            "structured_outputs_config": {"backend": self.grammars, "reasoning_parser": "qwen3"},
            "kv_transfer_config": self._transfer(target) if self.role else None,
            "worker_extension_cls": PROBE,
        }

    def _speculation(self, draft):
        config = {"method": self.method, "model": str(draft), "num_speculative_tokens": self.k}
        if self.draft_tp:
            config["draft_tensor_parallel_size"] = self.draft_tp
        if self.eager_draft:
            config["enforce_eager"] = True
        if self.forced_length:
            config["rejection_sample_method"] = "synthetic"
            config["synthetic_acceptance_length"] = self.forced_length
        return config

    def _transfer(self, target):
        return {
            "kv_connector": "FileConnector",
            "kv_connector_module_path": "tests.harness.connector",
            "kv_role": f"kv_{self.role}",
            "kv_connector_extra_config": {"folder": str(target.parent)},
        }


def grouped(setup, *marks, in_ci=None):
    """As a fixture's parameter: all tests of one engine go to one pytest worker.

    `in_ci` has words of the names of its tests that `make test` runs. The others are slow.
    """
    marks = [pytest.mark.xdist_group(str(setup)), *marks]
    if in_ci is not None:
        marks.append(pytest.mark.brief(*in_ci.split(), engine=str(setup)))
    return pytest.param(setup, id=str(setup), marks=marks)


@dataclass
class Request:
    prompt: list
    max_tokens: int = 20
    arrives_at: int = 0  # an engine step
    sampling: dict = field(default_factory=dict)  # greedy unless it says otherwise
    load: str = ""  # how a decode node gets its KV: see connector.py
    longest_chunk: int = 0  # holds for the whole run: --long-prefill-token-threshold

    @property
    def inputs(self):
        return {"prompt_token_ids": self.prompt}

    @property
    def unconstrained_greedy(self):
        return set(self.sampling) <= {"logprobs", "prompt_logprobs"}


@dataclass
class Run:
    requests: list
    outputs: list  # token ids, for each request
    finish_reasons: list
    logprobs: list  # for each request that asked, each output token's top ones
    cached_tokens: list
    prompt_logprobs: list  # for each request that asked, those of its own tokens
    ranks: list  # for each worker, the probe's steps
    beside: list = field(default_factory=list)  # the runs of the other data-parallel ranks
    accepted_counts: dict = field(default_factory=dict)  # filled in by the comparison

    @property
    def steps(self):
        return self.ranks[0]


def on_host(value):
    return value.cpu().float().numpy() if isinstance(value, torch.Tensor) else value


def _in_a_fork(function):
    ours, theirs = multiprocessing.Pipe()
    child = multiprocessing.get_context("fork").Process(target=lambda: theirs.send(function()))
    child.start()
    theirs.close()
    result = ours.recv()
    child.join()
    return result


def _inspect_models_in_forks():
    """vLLM starts a new Python for each architecture that it has not seen, which takes 20 s."""
    from vllm.model_executor.models import registry

    registry._run_in_subprocess = _in_a_fork


def leave_out(fix):
    """Before the engine starts."""
    if fix:
        module = fixing.by_name()[fix]
        for owner in ("worker", "models", "runner", "scheduler", "client"):
            setattr(module, f"apply_to_{owner}", lambda owner: None)


def take_environment(environment):
    """In a fork of a process that has imported the host, and so has already chosen a chip."""
    os.environ.update(environment)
    if RUNNER_V2 and CHIP_VARIABLE in environment:
        from vllm_ascend.device.device_config import check_ascend_device_type

        check_ascend_device_type()


def _start(arguments, without_fix, environment, rank, port):
    from vllm import EngineArgs

    from ascend_spec.hosts.common import engines
    from ascend_spec.observe import session

    take_environment(environment)
    os.environ[WITHOUT_FIX] = without_fix  # for the workers
    leave_out(without_fix)
    arguments = EngineArgs(**arguments, disable_log_stats=True)
    session.engine = engines.start_rank(arguments, rank, port)


def _add(session, name, request):
    from vllm.sampling_params import SamplingParams, StructuredOutputsParams

    sampling = {"temperature": 0, "ignore_eos": True, **request.sampling}
    if grammar := sampling.get("structured_outputs"):
        sampling["structured_outputs"] = StructuredOutputsParams(**grammar)
    if request.load:
        sampling["extra_args"] = {"kv_transfer_params": {"load": request.load}}
    params = SamplingParams(max_tokens=request.max_tokens, **sampling)
    session.engine.add_request(name, request.inputs, params)
    # Grammars compile on a thread. Waiting makes the batches the same in every run.
    for added in session.scheduler().requests.values():
        while added.use_structured_output and added.structured_output_request.grammar is None:
            time.sleep(0.01)


def _generate(by_rank, count_ops, between_steps, reset_at):
    from ascend_spec.observe import session

    engine, finished, step = session.engine, {}, 0
    requests = by_rank[engine.vllm_config.parallel_config.data_parallel_rank]
    engine.reset_prefix_cache()
    scheduling = session.scheduler().scheduler_config
    scheduling.long_prefill_token_threshold = max((r.longest_chunk for r in requests), default=0)
    session.ask_workers("start_recording", count_ops)
    while session._on_any_rank(len(finished) < len(requests)):
        assert step < MAX_STEPS_A_REQUEST * sum(map(len, by_rank)), "the requests never finish"
        for index, request in enumerate(requests):
            if request.arrives_at == step:
                _add(session, str(index), request)
        if step == reset_at:
            engine.reset_prefix_cache(reset_running_requests=True)
        if engine.dp_group or len(finished) < sum(r.arrives_at <= step for r in requests):
            finished |= {int(out.request_id): out for out in engine.step() if out.finished}
        if between_steps:
            session.ask_workers(between_steps)
        step += 1
    for _ in range(3):  # async scheduling leaves a step in flight, and a prefill node its saves
        engine.step()
    results = [finished[index] for index in range(len(requests))]
    return _as_run(requests, results, session.ask_workers("stop_recording"))


def _as_run(requests, results, ranks):
    answers = [result.outputs[0] for result in results]
    return Run(
        requests,
        outputs=[list(answer.token_ids) for answer in answers],
        finish_reasons=[answer.finish_reason for answer in answers],
        logprobs=[
            [{token: top.logprob for token, top in at.items()} for at in answer.logprobs or ()]
            for answer in answers
        ],
        cached_tokens=[result.num_cached_tokens for result in results],
        prompt_logprobs=[_own_logprobs(result) for result in results if result.prompt_logprobs],
        ranks=[steps for steps in ranks if steps] or ranks,  # a pipeline's last stage has them
    )


def _own_logprobs(result):
    pairs = zip(result.prompt_logprobs, result.prompt_token_ids, strict=True)
    return [at[token].logprob for at, token in pairs if at]


def _new_log():
    descriptor, name = tempfile.mkstemp(prefix="ascend-spec-test-", suffix=".log")
    os.close(descriptor)
    return Path(name)


def run_in_child(function, *args):
    with EngineProcess(_new_log()) as child:
        child.call(_inspect_models_in_forks)
        return child.call(function, *args)


class Engine:
    """One process for each data-parallel rank. All get every call, and the first one answers."""

    has_failed = False

    def __init__(self, setup, target, draft):
        self._logs = [_new_log() for _ in range(setup.dp)]
        self._ranks = [EngineProcess(log) for log in self._logs]
        launch = (_start, setup.arguments(target, draft), setup.without_fix, setup.environment)
        # vLLM uses the next few ports too, so they lie below those that Linux lends.
        port = random.SystemRandom().randrange(20_000, 32_000, 10)
        try:
            self.submit(_inspect_models_in_forks)
            self._on_ranks([(*launch, rank, port) for rank in range(setup.dp)])
        except BaseException:
            print(self.log)
            self.close()
            raise

    def _on_ranks(self, calls):
        """The first error ends the wait, since the other ranks may be waiting for that one."""
        threads = ThreadPoolExecutor(len(calls))
        try:
            asked = [threads.submit(r.call, *c) for r, c in zip(self._ranks, calls, strict=True)]
            for answer in as_completed(asked):
                answer.result()
            return [answer.result() for answer in asked]
        except BaseException:
            self.has_failed = True
            raise
        finally:
            threads.shutdown(wait=False)

    def submit(self, *call):
        return self._on_ranks([call] * len(self._ranks))[0]

    @property
    def log(self):
        return "".join(log.read_text(errors="replace") for log in self._logs)

    def generate(self, requests, count_ops=False, between_steps=None, reset_at=None, beside=()):
        """`beside` are the requests of the second data-parallel rank. Any further rank idles."""
        by_rank = [requests, beside, *[()] * len(self._ranks)]
        call = (_generate, by_rank, count_ops, between_steps, reset_at)
        run, *others = self._on_ranks([call] * len(self._ranks))
        run.beside = [other for other in others if other.requests]
        return run

    def call(self, method, *args):
        """A method of the probe or the worker. Returns the first worker's result."""
        return self.submit("ask_workers", method, *args)[0]

    def close(self):
        with ThreadPoolExecutor(len(self._ranks)) as threads:
            list(threads.map(EngineProcess.close, self._ranks))

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.close()
