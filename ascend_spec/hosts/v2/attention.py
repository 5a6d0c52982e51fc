"""Gives the draft's attention layers the keys that keys.py has chosen.

The metadata may be the target's own, so each layer changes a copy.
"""

from collections.abc import Callable
from copy import copy
from functools import partial

import torch
from torch import Tensor
from vllm.v1.attention.backend import AttentionImpl
from vllm_ascend.attention.attention_v1 import AscendMetadata
from vllm_ascend.attention.mla_v1 import AscendMLAMetadata, DecodeMLAPreprocessResult

from ascend_spec.hosts.common.queries import repeat_rows
from ascend_spec.hosts.common.wrapping import around
from ascend_spec.hosts.v2.keys import DraftKeys, Lengths

KINDS = ("GQA", "MLA")  # by the host's names


def restrict(kind: str, backend: AttentionImpl, keys: DraftKeys) -> None:
    if kind == "GQA":
        around(backend, "forward_impl", partial(_grouped, keys))
    else:
        around(backend, "_forward_decode", partial(_latent, keys))


def task_parameters(layer: str, lengths: Lengths) -> dict[str, object]:
    """For a replay, under the names of both attention ops. The block table stays as captured."""
    ends = dict.fromkeys(("actual_seq_lengths", "actual_seq_qlen"), lengths.query_ends)
    keys = dict.fromkeys(("actual_seq_lengths_kv", "actual_seq_kvlen"), lengths.keys)
    return {"layer_name": layer, **ends, **keys}


def lengths_in(metadata: AscendMetadata | AscendMLAMetadata) -> Lengths:
    holder = getattr(metadata, "decode", metadata)
    return Lengths(holder.actual_seq_lengths_q, holder.seq_lens_list)


def _grouped(
    keys: DraftKeys,
    stock: Callable[..., Tensor],
    query: Tensor,
    key: Tensor,
    value: Tensor,
    cache: object,
    metadata: AscendMetadata,
    output: Tensor,
) -> Tensor:
    own = copy(metadata)
    own.actual_seq_lengths_q, own.seq_lens_list = keys.lengths(keys.position, lengths_in(own))
    own.block_tables = keys.block_table(own.block_tables)
    reqs, copies = len(own.seq_lens_list), keys.copies(keys.position)
    if copies == 1:
        return stock(query, key, value, cache, own, output)
    own.max_query_len, own.num_actual_tokens = copies, reqs * copies
    repeated = repeat_rows(query[:reqs], copies)
    attended = stock(repeated, key, value, cache, own, torch.empty_like(repeated))
    torch.index_select(attended, 0, keys.exact_rows(reqs), out=output[:reqs])
    return output


def _latent(
    keys: DraftKeys,
    stock: Callable[..., Tensor],
    inputs: DecodeMLAPreprocessResult,
    block_size: int,
    metadata: AscendMLAMetadata,
) -> Tensor:
    own = copy(metadata)
    own.decode = decode = copy(metadata.decode)
    decode.actual_seq_lengths_q, decode.seq_lens_list = keys.lengths(keys.position, lengths_in(own))
    decode.block_table = keys.block_table(decode.block_table)
    if (copies := keys.copies(keys.position)) == 1:
        return stock(inputs, block_size, own)
    latent, rotary = (repeat_rows(part, copies) for part in (inputs.ql_nope, inputs.q_pe))
    attended = stock(inputs._replace(ql_nope=latent, q_pe=rotary), block_size, own)
    return attended.index_select(0, keys.exact_rows(len(decode.seq_lens_list)))
