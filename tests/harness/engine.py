"""Runs the real engine in a child process, one step at a time."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field

import psutil
import torch_npu

EMULATED = hasattr(torch_npu, "emulator_counters")
BLOCK = 128
TOKEN_BUDGET = 128
WITHOUT_FIX = "ASCEND_SPEC_TEST_WITHOUT_FIX"

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["tests.harness.preload"])
_llm = None  # in the child


@dataclass(frozen=True)
class Setup:
    k: int = 3
    mode: str = "FULL_DECODE_ONLY"
    asynchronous: bool = True
    dtype: str = "float32" if EMULATED else "bfloat16"  # the NPU's attention has no float32
    family: str = "llama"
    kv_heads: int = 2
    tp: int = 1
    pcp: int = 1
    dcp: int = 1
    interleave: int = 1
    plugin: bool = True
    without_fix: str = ""

    def __str__(self):
        changed = [f"{k}_{v}" for k, v in vars(self).items() if v != getattr(Setup, k)]
        return "+".join(changed) or "default"

    @property
    def replays_drafts(self):
        return self.plugin and self.mode.startswith("FULL")

    @property
    def span(self):
        """Tokens in one block on every rank."""
        return BLOCK * self.pcp * self.dcp

    @property
    def max_len(self):
        return 3 * self.span

    def arguments(self, target, draft):
        """Small enough that a few requests overflow the token budget, the graphs and the cache."""
        window = self.k + 1
        return {
            "model": str(target),
            "dtype": self.dtype,
            "max_model_len": self.max_len,
            "max_num_seqs": 6,
            "max_num_batched_tokens": TOKEN_BUDGET,
            "num_gpu_blocks_override": 8,
            "gpu_memory_utilization": 0.3,
            "kv_cache_memory_bytes": 2**26,
            "tensor_parallel_size": self.tp,
            "prefill_context_parallel_size": self.pcp,
            "decode_context_parallel_size": self.dcp,
            "cp_kv_cache_interleave_size": self.interleave,
            "async_scheduling": self.asynchronous,
            "enforce_eager": self.mode == "NONE",
            "compilation_config": {
                "cudagraph_mode": self.mode,
                "cudagraph_capture_sizes": [window, 2 * window, 4 * window],
            },
            "speculative_config": {
                "method": "eagle3",
                "model": str(draft),
                "num_speculative_tokens": self.k,
            },
            "additional_config": {"ascend_spec": {"enabled": self.plugin}},
            "worker_extension_cls": "tests.harness.probe.Probe",
        }


@dataclass
class Request:
    prompt: list
    max_tokens: int = 20
    arrives_at: int = 0  # an engine step
    sampling: dict = field(default_factory=dict)  # greedy unless it says otherwise

    @property
    def unconstrained_greedy(self):
        return not {"temperature", "structured_outputs"} & set(self.sampling)


@dataclass
class Run:
    requests: list
    outputs: list  # token ids, for each request
    cached_tokens: list
    prompt_logprobs: list  # for each request that asked, those of its own tokens
    ranks: list  # for each worker, the probe's steps
    accepted_counts: dict = field(default_factory=dict)  # filled in by the comparison

    @property
    def steps(self):
        return self.ranks[0]


def _start(arguments, without_fix):
    from vllm import LLM

    global _llm
    os.environ[WITHOUT_FIX] = without_fix
    _llm = LLM(**arguments)


def _call(method, args):
    return _llm.collective_rpc(method, args=args)


def _shut_down():
    if _llm is not None:
        _llm.llm_engine.engine_core.shutdown()


def _generate(requests, count_ops, between_steps):
    from vllm.sampling_params import SamplingParams, StructuredOutputsParams

    engine, finished, step = _llm.llm_engine, {}, 0
    _llm.reset_prefix_cache()
    _call("start_recording", (count_ops,))
    while len(finished) < len(requests):
        for index, request in enumerate(requests):
            if request.arrives_at == step:
                sampling = {"temperature": 0, "ignore_eos": True, **request.sampling}
                if grammar := sampling.get("structured_outputs"):
                    sampling["structured_outputs"] = StructuredOutputsParams(**grammar)
                params = SamplingParams(max_tokens=request.max_tokens, **sampling)
                engine.add_request(str(index), {"prompt_token_ids": request.prompt}, params)
        if engine.has_unfinished_requests():
            finished |= {int(out.request_id): out for out in engine.step() if out.finished}
        if between_steps:
            _call(between_steps, ())
        step += 1
    for _ in range(2):  # async scheduling leaves a step in flight
        engine.step()
    ordered = [finished[index] for index in range(len(requests))]
    outputs = [list(out.outputs[0].token_ids) for out in ordered]
    cached = [out.num_cached_tokens for out in ordered]
    logprobs = [
        [
            at[token].logprob
            for at, token in zip(out.prompt_logprobs, out.prompt_token_ids, strict=True)
            if at
        ]
        for out in ordered
        if out.prompt_logprobs
    ]
    return Run(requests, outputs, cached, logprobs, _call("stop_recording", ()))


def run_in_child(function, *args):
    """vLLM keeps its configuration in globals, so each use of it gets a process."""
    with ProcessPoolExecutor(1, mp_context=_context) as pool:
        return pool.submit(function, *args).result()


class Engine:
    def __init__(self, setup, target, draft):
        self._pool = ProcessPoolExecutor(1, mp_context=_context)
        self._process = psutil.Process(self.submit(os.getpid))
        try:
            self.submit(_start, setup.arguments(target, draft), setup.without_fix)
        except BaseException:
            self.close()
            raise

    def submit(self, function, *args):
        return self._pool.submit(function, *args).result()

    def generate(self, requests, count_ops=False, between_steps=None):
        return self.submit(_generate, requests, count_ops, between_steps)

    def call(self, method, *args):
        """A method of the probe or the worker. Returns the first worker's result."""
        return self.submit(_call, method, args)[0]

    def close(self):
        own = [self._process, *self._process.children(recursive=True)]
        try:
            self._pool.submit(_shut_down).exception(timeout=30)
        finally:
            for process in own:
                if process.is_running():
                    process.kill()
            self._pool.shutdown(wait=False)
