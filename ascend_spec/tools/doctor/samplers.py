"""Times our sampling kernel beside the host's op, and says which to use."""

import time
from collections.abc import Callable
from statistics import geometric_mean, median
from typing import Any

import torch
import torch_npu
from torch import Tensor

from ascend_spec.ops import sampling
from ascend_spec.tools.output import table

_VOCAB, _TEMPERATURE, _REPEATS = 152_064, 0.7, 5
_CUTS = {"top_p 0.9": (_VOCAB, 0.9), "top_k 50, top_p 0.9": (50, 0.9)}


def _milliseconds(work: Callable[[], Tensor]) -> float:
    npu, times = torch.get_device_module("npu"), []
    for _ in range(1 + _REPEATS):  # the first warms up
        npu.synchronize()
        start = time.perf_counter()
        work()
        npu.synchronize()
        times.append(1000 * (time.perf_counter() - start))
    return median(times[1:])


def _time_both(rows: int, top_k: int, top_p: float, draws: bool) -> dict[str, float]:
    """Where the verifier is ours, the kernel replaces the whole draw. Else just the cut-off."""
    ranks = torch.stack([torch.randperm(_VOCAB) for _ in range(rows)])
    logits = (15 - 1.6 * ranks.log1p()).to(torch.bfloat16 if draws else torch.float32).to("npu")
    own = sampling.Setting(top_k=top_k, top_p=top_p)
    own = own._replace(temperature=_TEMPERATURE, uniform=0.5) if draws else own
    settings = torch.tensor([own] * rows, dtype=torch.float32).to("npu")
    k = torch.full((rows,), top_k, dtype=torch.int32).to("npu") if top_k < _VOCAB else None
    p = torch.full((rows,), top_p).to("npu")

    def hosts() -> Tensor:
        if not draws:
            return torch_npu.npu_top_k_top_p(logits, k=k, p=p)
        chances = torch_npu.npu_top_k_top_p(logits.float() / _TEMPERATURE, k=k, p=p).softmax(-1)
        return chances.div_(torch.empty_like(chances).exponential_()).argmax(-1)

    ours = sampling.draw if draws else sampling.cut_off
    return {
        "ours_ms": _milliseconds(lambda: ours(logits, settings)),
        "host_ms": _milliseconds(hosts),
    }


def measure(is_default: bool, is_emulated: bool) -> dict[str, Any]:
    timings: list[dict[str, Any]] = [
        {"rows": rows, "cut": name, **_time_both(rows, *cut, draws=is_default)}
        for rows in ((1,) if is_emulated else (4, 64, 256))
        for name, cut in _CUTS.items()
    ]
    wins = geometric_mean(each["ours_ms"] / each["host_ms"] for each in timings) < 1
    if is_emulated:
        advice = "These times are a CPU's, and say nothing of a card."
    elif wins == is_default:
        advice = (
            f"The default is the faster here: {'our kernel' if wins else 'the op of the host'}."
        )
    else:
        advice = f'Set the option "sampling_kernel": {str(wins).lower()}, which is faster here.'
    return {"timings": timings, "advice": advice}


def text(measured: dict[str, Any]) -> str:
    rows = [
        [own["rows"], own["cut"], f"{own['ours_ms']:.2f}", f"{own['host_ms']:.2f}"]
        for own in measured["timings"]
    ]
    return f"{table(['rows', 'sampling', 'ours, ms', 'host, ms'], rows)}\n{measured['advice']}"
