"""A worker extension that records what each draft position read, from inside the graph.

Importing it installs the taps, so that every capture includes them. They copy on the device and
are read later: a wait here could hide a fault of ordering.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import wrapt
from torch import Tensor

from ascend_spec.hosts.common.wrapping import around
from ascend_spec.hosts.v1.draft_model import Eagle3Draft, EagleDraft
from ascend_spec.hosts.v1.proposer import AscendSpecProposer
from ascend_spec.observe.runs import Trace
from ascend_spec.observe.trace_rows import RecordedStep

_MOST_UNREAD_STEPS = 64  # bounds the device memory that the copies hold

_taps: dict[str, Tensor] = {}  # by field, each [positions, ...]
_tapped: dict[str, Any] = {}  # the position that is running, and the last step's lengths


def _allocate(stock: Callable[..., None], drafter: Any, args: Any, kwargs: Any) -> None:
    stock(*args, **kwargs)
    buffers = drafter.loop.buffers
    _taps.update(
        seq_lens=torch.zeros_like(buffers.seq_lens),
        positions=torch.zeros_like(buffers.positions),
        slots=torch.zeros_like(buffers.slots),
        block_table=torch.zeros_like(buffers.block_tables),
        input_ids=torch.zeros_like(buffers.positions),
        margins=torch.zeros_like(buffers.seq_lens, dtype=torch.float32),
    )


def _tap_inputs(forward: Callable[..., Any], model: Any, args: Any, kwargs: Any) -> Any:
    position, views, _ = args
    _tapped["position"] = position
    if model.attention:
        read = vars(views) | {"seq_lens": model.attention.buffers.seq_lens[position]}
        for name in _taps.keys() & read:
            _taps[name][position, : len(read[name])].copy_(read[name])
    return forward(*args, **kwargs)


def _tap_margins(compute: Callable[..., Tensor], model: Any, args: Any, kwargs: Any) -> Tensor:
    logits = compute(*args, **kwargs)
    if model.attention:
        top = logits.float().topk(2).values
        _taps["margins"][_tapped["position"], : len(top)].copy_(top[:, 0] - top[:, 1])
    return logits


def _tap_lengths(build: Callable[..., Any], drafter: Any, args: Any, kwargs: Any) -> Any:
    attention = build(*args, **kwargs)
    _tapped["lengths"] = attention.lengths
    return attention


wrapt.wrap_function_wrapper(AscendSpecProposer, "initialize_attn_backend", _allocate)
wrapt.wrap_function_wrapper(AscendSpecProposer, "_step_attention", _tap_lengths)
wrapt.wrap_function_wrapper(EagleDraft, "forward", _tap_inputs)
for _method in (EagleDraft, Eagle3Draft):
    wrapt.wrap_function_wrapper(_method, "logits", _tap_margins)


class Tracer:
    model_runner: Any
    rank: int

    def start_tracing(self) -> None:
        self._trace, self._steps_traced = Trace(), 0
        self._unread: list[RecordedStep] = []
        vars(self.model_runner).pop("propose_draft_token_ids", None)
        around(self.model_runner, "propose_draft_token_ids", self._traced_propose)

    def _traced_propose(
        self, propose: Callable[..., Tensor], sampled: Tensor, sampling: Any, step: Any, *rest: Any
    ) -> Tensor:
        drafts = propose(sampled, sampling, step, *rest)
        runner = self.model_runner
        batch, names = runner.input_batch, runner.input_batch.req_ids
        table = batch.block_table[runner.drafter.kv_cache_gid]
        recorded = RecordedStep(
            number=self._steps_traced,
            rank=self.rank,
            requests=[int(name.partition("-")[0]) for name in names],
            computed=batch.num_computed_tokens_cpu[: len(names)].copy(),
            scheduled=np.array([step.num_scheduled_tokens[name] for name in names]),
            offered=np.array([len(step.scheduled_spec_decode_tokens.get(n, ())) for n in names]),
            mid_prompt=runner.discard_request_mask.np[: len(names)].copy(),
            blocks=[
                table.block_table.np[i, :n].tolist()
                for i, n in enumerate(table.num_blocks_per_row[: len(names)])
            ],
            block_size=table.block_size,
            pcp_size=runner.pcp_size,
            lengths=_tapped.get("lengths"),
            tensors={
                n: t.clone() for n, t in (_taps | {"sampled": sampled, "drafts": drafts}).items()
            },
        )
        self._steps_traced += 1
        self._unread.append(recorded)
        if len(self._unread) >= _MOST_UNREAD_STEPS:
            self.read_trace()
        return drafts

    def read_trace(self) -> Trace:
        for recorded in self._unread:
            recorded.add_to(self._trace)
        self._unread.clear()
        return self._trace
