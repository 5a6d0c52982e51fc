"""The metadata of the draft's attention layers, which are grouped-query or latent (MLA)."""

from collections.abc import Callable
from copy import copy
from itertools import pairwise
from typing import Protocol, TypeAlias

import numpy as np
import torch
from torch import Tensor
from vllm_ascend.attention.attention_mask import AttentionMaskBuilder
from vllm_ascend.attention.attention_v1 import (
    AscendAttentionBackendImpl,
    AscendAttentionState,
    AscendMetadata,
)
from vllm_ascend.attention.mla_v1 import (
    AscendMLADecodeMetadata,
    AscendMLAImpl,
    AscendMLAMetadata,
    DecodeMLAPreprocessResult,
)

from ascend_spec.core.seams import Position
from ascend_spec.hosts.common.angles import Angles
from ascend_spec.hosts.common.queries import attend_within_bounds, repeat_rows
from ascend_spec.hosts.common.upload import upload
from ascend_spec.hosts.common.wrapping import around

Metadata: TypeAlias = AscendMetadata | AscendMLAMetadata


class AttentionKind(Protocol):
    def prepare(self, positions: Tensor) -> None:
        """Device work for the rows that this rank is about to run."""

    def own(self, position: Position) -> Metadata:
        """Over the drafter's buffers."""

    def borrowed(self, position: Position, target: Metadata, requests: np.ndarray) -> Metadata:
        """Position 0 with the target's own rows. `requests` has the request of each sequence."""


def task_lengths(position: Position) -> tuple[list[int], list[int]]:
    """Where each request's queries end, and how many keys it has."""
    number, _, lengths = position
    copies = lengths.sizes.verify_width if _exact_rows(position) is not None else 1
    return lengths.query_ends(number, copies), lengths.kv_lengths(number).tolist()


def _exact_rows(position: Position) -> Tensor | None:
    """With bounds, a later position's query is repeated. See common/queries.py."""
    return position.views.exact_rows if position.number and position.lengths.are_bounds else None


def _in_window(
    position: Position, requests: np.ndarray, keys: list[int], table: Tensor
) -> tuple[list[int], Tensor]:
    """The target's key lengths and block table, from the draft window's first block."""
    plan, sizes = position.lengths.plan, position.lengths.sizes
    if sizes.window is None:
        return keys, table
    owners = np.zeros(len(keys), dtype=np.int64)  # padding has no keys, in any request's name
    owners[: len(requests)] = requests[: len(keys)]
    skipped = plan.skipped_keys(0, sizes.layout.span)[owners]
    own_table = position.views.block_table.index_select(0, upload(owners, table.device))
    return np.where(np.less(skipped, keys), keys - skipped, keys).tolist(), own_table


class GroupedQuery:
    """Every position reads its keys from the paged cache, a first prompt chunk too."""

    def __init__(self, backends: list[AscendAttentionBackendImpl], device: torch.device) -> None:
        self._causal_mask = AttentionMaskBuilder(device).get_splitfuse_attn_mask()
        for backend in backends:
            around(backend, "forward_impl", attend_within_bounds)
            # Else a graph's first task sizes the workspace, and later ones may have more rows.
            backend._use_max_workspace_for_fia_graph = True

    def prepare(self, positions: Tensor) -> None:
        """The causal mask is all that it needs."""

    def own(self, position: Position) -> AscendMetadata:
        views, (ends, keys) = position.views, task_lengths(position)
        metadata = AscendMetadata(
            attn_state=AscendAttentionState.ChunkedPrefill,
            attn_mask=self._causal_mask,
            num_actual_tokens=len(views.slots),
            actual_seq_lengths_q=ends,
            seq_lens_list=keys,
            block_tables=views.block_table,
            slot_mapping=views.slots,
        )
        metadata.exact_rows = _exact_rows(position)
        return metadata

    def borrowed(self, position: Position, target: Metadata, requests: np.ndarray) -> Metadata:
        own = copy(target)
        own.exact_rows = None
        own.seq_lens_list, own.block_tables = _in_window(
            position, requests, target.seq_lens_list, target.block_tables
        )
        return own


class Latent:
    """The backend has two ways. Decode rows attend to the cache, and a prompt to expanded keys."""

    def __init__(self, backends: list[AscendMLAImpl], most_rows: int) -> None:
        table = backends[0].rotary_emb.cos_sin_cache  # the host's own is the target's
        self._angles = Angles(table, most_rows)
        self._causal_mask = AttentionMaskBuilder(table.device).get_splitfuse_attn_mask()
        for backend in backends:
            around(backend, "_forward_decode", _attend_to_latents)

    def prepare(self, positions: Tensor) -> None:
        self._angles.gather(positions)

    def own(self, position: Position) -> AscendMLAMetadata:
        number, views, lengths = position
        rows, (ends, keys) = len(views.slots), task_lengths(position)
        cos, sin = self._angles.of_rows(0, rows)
        decodes = AscendMLADecodeMetadata(
            actual_seq_lengths_q=ends,
            seq_lens_list=keys,
            block_table=views.block_table,
            attn_mask=self._causal_mask,
            cos=cos,
            sin=sin,
            input_positions=None,
            seq_lens=None,
            max_seq_lens=0,
        )
        decodes.exact_rows = _exact_rows(position)
        return AscendMLAMetadata(
            attn_state=AscendAttentionState.SpecDecoding,
            num_actual_tokens=rows,
            num_decode_tokens=rows,
            num_decodes=lengths.shape.reqs,
            num_prefills=0,
            query_lens=[end - start for start, end in pairwise([0, *lengths.query_ends(number)])],
            slot_mapping=views.slots,
            block_tables=views.block_table,
            decode=decodes,
            query_start_loc=None,
            seq_lens=None,
            seq_lens_cpu=None,
        )

    def borrowed(self, position: Position, target: Metadata, requests: np.ndarray) -> Metadata:
        own = copy(target)
        own.decode, own.prefill = copy(target.decode), copy(target.prefill)
        for part, first in ((own.decode, 0), (own.prefill, own.num_decode_tokens)):
            if part is not None:
                part.cos, part.sin = self._angles.of_rows(first, first + len(part.cos))
        if own.pcp_cos is not None:
            own.pcp_cos, own.pcp_sin = self._angles.of_rows(0, len(own.pcp_cos))
        if (decodes := own.decode) is not None:
            decodes.exact_rows = None
            decodes.seq_lens_list, decodes.block_table = _in_window(
                position, requests, decodes.seq_lens_list, decodes.block_table
            )
        return own


def _attend_to_latents(
    stock: Callable[..., Tensor],
    inputs: DecodeMLAPreprocessResult,
    block_size: int,
    metadata: AscendMLAMetadata,
) -> Tensor:
    if (exact_rows := metadata.decode.exact_rows) is None:
        return stock(inputs, block_size, metadata)
    copies = metadata.decode.actual_seq_lengths_q[0]
    latent, rotary = (repeat_rows(part, copies) for part in (inputs.ql_nope, inputs.q_pe))
    attended = stock(inputs._replace(ql_nope=latent, q_pe=rotary), block_size, metadata)
    return attended.index_select(0, exact_rows)
