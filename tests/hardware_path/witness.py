"""A worker extension that tells which of the hardware's components have run in its process."""

from collections import Counter

import torch
import wrapt
from vllm.compilation.backends import VllmBackend

from ascend_spec.emulator.triton_ascend.launch import launched

_compiling = []  # vLLM's name for the model: "backbone" is the target, "eagle_head" the draft
_captured = Counter()


@wrapt.patch_function_wrapper(VllmBackend, "__call__")
def _note_the_model(wrapped, backend, args, kwargs):
    _compiling.append(backend.prefix)
    return wrapped(*args, **kwargs)


@wrapt.patch_function_wrapper("npugraph_ex.npu_fx_compiler", "_NpuFxCompiler.__call__")
def _count_captures(wrapped, compiler, args, kwargs):
    model, compiled = _compiling[-1], wrapped(*args, **kwargs)

    def run(*inputs):
        _captured[model] += torch.npu.is_current_stream_capturing()
        return compiled(*inputs)

    return run


class Witness:
    def witnessed(self):
        return {
            "triton": dict(launched),
            "npugraph_ex": dict(_captured),  # how often its code for a model went into a graph
        }
