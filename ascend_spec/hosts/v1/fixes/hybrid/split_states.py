"""Under PCP, the host gives each rank one piece of a hybrid's prompt, and passes the states on.

That goes wrong for a piece of fewer than three tokens, whose convolution takes its neighbour's
rows. Here the prompt is split into heads and tails, as for any other target and as the drafter
expects. A recurrent layer projects its own rows, gathers those of all ranks, and runs the
convolution and the delta rule as one rank would.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from vllm.config import VllmConfig, get_layers_from_vllm_config
from vllm.distributed import get_pcp_group, parallel_state
from vllm.forward_context import get_forward_context
from vllm.model_executor.layers.mamba.abstract import MambaBase
from vllm.v1.attention.backends.gdn_attn import GDNAttentionMetadata

from ascend_spec.core.step import StepPlan
from ascend_spec.hosts.common import traits
from ascend_spec.hosts.common.upload import upload
from ascend_spec.hosts.common.wrapping import around
from ascend_spec.hosts.v1.batch import split_plan
from ascend_spec.hosts.v1.fixes.hybrid._states import builders
from ascend_spec.hosts.v1.host_types import Runner
from ascend_spec_graph.patching import temporarily

if TYPE_CHECKING:
    from vllm_ascend.attention.utils import AscendCommonAttentionMetadata

RELIES_ON = (
    "vllm_ascend.worker.pcp_utils:PCPManager.update_tokens_for_pcp",
    "vllm_ascend.ops.gdn:AscendGatedDeltaNetAttention._forward_core",
    "vllm_ascend.ops.gdn_attn_builder:AscendGDNAttentionMetadataBuilder.build",
    "vllm_ascend.ops.triton.fla.chunk:chunk_gated_delta_rule_fwd",
)


def is_needed(config: VllmConfig) -> bool:
    return traits.has_delta_states(config) and traits.splits_prompts(config)


class _Rows(NamedTuple):
    of_tokens: Tensor  # [tokens]: each one's row among those of all ranks
    own_tokens: Tensor  # [rows of this rank]: each one's token. Padding repeats its request's last


def apply_to_models(runner: Runner) -> None:
    runner.pcp_manager.pcp_use_hybrid_attn = False


def apply_to_runner(runner: Runner) -> None:
    for builder in builders(runner):
        around(builder, "build", partial(_build, runner))
    for layer in get_layers_from_vllm_config(runner.vllm_config, MambaBase).values():
        around(layer, "_forward_core", partial(_recur, layer))  # type: ignore[arg-type]


def _as_the_only_rank() -> AbstractContextManager[object]:
    """The layer, its builder and its Triton code each ask for the group."""
    return temporarily(parallel_state, "_PCP", SimpleNamespace(world_size=1, rank_in_group=0))


def _build(
    runner: Runner,
    stock: Callable[..., GDNAttentionMetadata],
    common_prefix_len: int,
    common_attn_metadata: "AscendCommonAttentionMetadata",
    *drafts: Tensor | None,
    **named_drafts: Tensor,
) -> GDNAttentionMetadata:
    batch, rows = common_attn_metadata, None
    if plan := split_plan(runner, batch):
        batch, rows = _unsplit(batch, plan), _rows(runner, plan)
    with _as_the_only_rank():
        metadata = stock(common_prefix_len, batch, *drafts, **named_drafts)
    metadata.split_rows = rows  # type: ignore[attr-defined]
    return metadata


def _unsplit(
    batch: "AscendCommonAttentionMetadata", plan: StepPlan
) -> "AscendCommonAttentionMetadata":
    starts = np.append(0, plan.scheduled.cumsum()).astype(np.int32)
    lengths, device = plan.lengths.astype(np.int32), batch.seq_lens.device
    return batch.replace(
        num_actual_tokens=int(starts[-1]),
        query_start_loc=upload(starts, device),
        query_start_loc_cpu=torch.from_numpy(starts),
        seq_lens=upload(lengths, device),
        seq_lens_cpu_upper_bound=torch.from_numpy(lengths),
        _num_computed_tokens_cache=None,
    )


def _rows(runner: Runner, plan: StepPlan) -> _Rows:
    ends = plan.scheduled.cumsum()
    first, last = (np.repeat(x, plan.local_rows) for x in (ends - plan.scheduled, ends - 1))
    ranks = range(runner.pcp_size)
    tokens = np.stack([first + plan.row_offsets(runner.pcp_size, rank) for rank in ranks])
    real = np.flatnonzero(tokens <= last)
    _, first_copies = np.unique(tokens.ravel()[real], return_index=True)  # all have a decode's
    own_tokens = np.minimum(tokens[runner.pcp_rank], last)
    return _Rows(upload(real[first_copies], runner.device), upload(own_tokens, runner.device))


def _recur(
    layer: nn.Module,
    stock: Callable[..., None],
    mixed_qkv: Tensor,
    b: Tensor,
    a: Tensor,
    core_attn_out: Tensor,
) -> None:
    by_layer = get_forward_context().attn_metadata
    if not (rows := by_layer and by_layer[layer.prefix].split_rows):  # type: ignore[index]
        with _as_the_only_rank():
            return stock(mixed_qkv, b, a, core_attn_out)
    inputs, count = (mixed_qkv, b, a), len(rows.own_tokens)
    gathered = get_pcp_group().all_gather(torch.cat([x[:count] for x in inputs], dim=1), dim=0)
    parts = gathered.split([x.shape[1] for x in inputs], dim=1)
    output = core_attn_out.new_zeros(len(rows.of_tokens), *core_attn_out.shape[1:])
    with _as_the_only_rank():
        stock(*(part.index_select(0, rows.of_tokens) for part in parts), output)
    torch.index_select(output, 0, rows.own_tokens, out=core_attn_out[:count])
