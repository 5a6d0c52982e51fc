"""The gated delta rule over a prompt, in chunks: first each chunk's state, then the outputs.

They follow vllm-ascend's csrc/moe. Tensors are [1, heads, rows, size], and `g` is the log of the
decay, summed from the start of each chunk.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import torch
from torch import Tensor

from ascend_spec.emulator.device.dispatch import Argument
from ascend_spec.emulator.ops.registry import define, require, require_one_float_type

_CHUNK = 64
_RESERVED = {"gk": None, "save_new_value": True, "use_exp2": False, "transpose_state_layout": False}


def _chunks(starts: Sequence[int], size: int | None) -> Iterator[tuple[int, slice]]:
    """Each chunk's request and rows."""
    size = size or _CHUNK
    for request, (start, end) in enumerate(pairwise(starts)):
        for first in range(start, end, size):
            yield request, slice(first, min(first + size, end))


def _for_each_head(x: Tensor, heads: int) -> Tensor:
    return x[0].float().repeat_interleave(heads // x.shape[1], 0)


def _states_meta(
    k: Tensor, w: Tensor, u: Tensor, g: Tensor, **options: Argument
) -> tuple[Tensor, Tensor, Tensor]:
    initial, sizes = options.get("initial_state"), (k.shape[3], u.shape[3])
    chunks, requests = len(options["chunk_indices"]) // 2, len(options["cu_seqlens"]) - 1
    final = (k if initial is None else initial).new_empty((requests, u.shape[1], *sizes))
    return k.new_empty((1, u.shape[1], chunks, *sizes)), u.new_empty(u.shape), final


def _states(
    k: Tensor, w: Tensor, u: Tensor, g: Tensor, **options: Argument
) -> tuple[Tensor, Tensor, Tensor]:
    """The state [k, v] before each chunk, the values less what it predicts, and the last states."""
    before, fresh, final = (x.zero_() for x in _states_meta(k, w, u, g, **options))
    initial = options.get("initial_state")
    states = (final if initial is None else initial).to(torch.float32, copy=True)
    keys = _for_each_head(k, u.shape[1])
    chunks = _chunks(options["cu_seqlens"], options.get("chunk_size"))
    for number, (request, rows) in enumerate(chunks):
        before[0, :, number] = states[request]
        values = u[0, :, rows].float() - w[0, :, rows].float() @ before[0, :, number].float()
        fresh[0, :, rows], fading = values, g[0, :, rows, None].float()
        states[request].mul_(fading[:, -1:].exp())
        states[request].add_(keys[:, rows].mT @ (values * (fading[:, -1:] - fading).exp()))
    return before, fresh, states


def _outputs(
    q: Tensor, k: Tensor, v: Tensor, h: Tensor, scale: float, **options: Argument
) -> Tensor:
    output = torch.zeros(v.shape)
    queries, keys = (_for_each_head(x, v.shape[1]) for x in (q, k))
    for number, (_, rows) in enumerate(_chunks(options["cu_seqlens"], options.get("chunk_size"))):
        fading = options["g"][0, :, rows, None].float()
        weights = (queries[:, rows] @ keys[:, rows].mT * (fading - fading.mT).exp()).tril()
        carried = queries[:, rows] @ h[0, :, number].float() * fading.exp()
        output[0, :, rows] = scale * (carried + weights @ v[0, :, rows].float())
    return output


def _check_layout(k: Tensor, v: Tensor, g: Tensor | None, options: dict[str, Argument]) -> None:
    starts, chunks = options.get("cu_seqlens"), options.get("chunk_indices")
    if starts is None or chunks is None:
        raise NotImplementedError("the emulated chunked delta rule takes only packed rows")
    require(k.dtype in (torch.float16, torch.bfloat16), "the inputs must be float16 or bfloat16")
    require(g is not None and g.shape == v.shape[:3], "g must be given for each head and row")
    require(len(k) == 1 and v.shape[1] % k.shape[1] == 0, "key heads must divide value heads")
    require(starts[-1] <= k.shape[2] == v.shape[2], "a request lies outside the rows")
    require(all(start < end for start, end in pairwise(starts)), "a request has no rows")
    counted = sum(1 for _ in _chunks(starts, options.get("chunk_size")))
    require(len(chunks) == 2 * counted, "chunk_indices must list every chunk")


def _check_states(
    k: Tensor, w: Tensor, u: Tensor, g: Tensor | None = None, **options: Argument
) -> None:
    if not options.get("output_final_state"):
        raise NotImplementedError("the emulated chunked delta rule always gives its last states")
    require_one_float_type(k, w, u)
    _check_layout(k, u, g, options)
    for name, only in _RESERVED.items():
        require(options.get(name, only) is only, f"{name} is reserved")


def _check_outputs(
    q: Tensor, k: Tensor, v: Tensor, h: Tensor, scale: float, **options: Argument
) -> None:
    require_one_float_type(q, k, v, h)
    _check_layout(k, v, options.get("g"), options)


define(
    "_C_ascend::chunk_gated_delta_rule_fwd_h(Tensor k, Tensor w, Tensor u, Tensor? g=None, *,"
    " Tensor? gk=None, Tensor? initial_state=None, bool? output_final_state=False,"
    " int? chunk_size=None, bool? save_new_value=True, int[]? cu_seqlens=None,"
    " int[]? chunk_indices=None, bool? use_exp2=False, bool? transpose_state_layout=False)"
    " -> (Tensor h_out, Tensor v_new_out, Tensor final_state_out)",
    _states,
    _states_meta,
    _check_states,
)
define(
    "_C_ascend::chunk_fwd_o(Tensor q, Tensor k, Tensor v, Tensor h, float scale, *, Tensor? g=None,"
    " Tensor? g_gamma=None, int[]? cu_seqlens=None, int[]? chunk_indices=None,"
    " int? chunk_size=None, bool? transpose_state_layout=False) -> Tensor",
    _outputs,
    lambda q, k, v, h, scale, **options: v.new_empty(v.shape),
    _check_outputs,
)
