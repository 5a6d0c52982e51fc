"""The metadata ops in plain torch, by enumeration and not by the kernels' formulas."""

import torch


def accept_tokens(requests, sampled, vocab_size, max_model_len, num_positions):
    next_ids, valid_counts, rejected, seq_lens = [], [], [], []
    for request, row in zip(requests, sampled, strict=True):
        valid = row[((row >= 0) & (row < vocab_size)).cumprod(0).bool()]
        if request.known_next >= 0:
            valid = valid[:0]
        next_ids.append(int(valid[-1]) if len(valid) else max(request.known_next, 0))
        valid_counts.append(len(valid))
        rejected.append(request.drafts - (len(valid) - 1) if len(valid) else 0)
        length = request.computed + request.scheduled
        later = length - rejected[-1] + torch.arange(1, num_positions)
        seq_lens.append([length, *later.where(later <= max_model_len, 0).tolist()])
    return {
        "next_ids": torch.tensor(next_ids),
        "valid_counts": torch.tensor(valid_counts),
        "rejected": torch.tensor(rejected),
        "seq_lens": torch.tensor(seq_lens).reshape(-1, num_positions).T,
    }


def owned(layout, length):
    return torch.arange(length) // layout.interleave % layout.world == layout.rank


def slot_of_each_token(layout, table_row, length):
    """Deals the tokens out, and has this rank fill its blocks in order."""
    mine = owned(layout, length)
    room = (table_row[:, None] * layout.block_size + torch.arange(layout.block_size)).flatten()
    return torch.full((length,), -1).masked_scatter(mine, room)


def offsets_on_rank(request, pcp_size, rank):
    if not request.half_rows:
        return torch.arange(request.scheduled)
    chunks = torch.arange(2 * pcp_size * request.half_rows).chunk(2 * pcp_size)
    return torch.cat([chunks[rank], chunks[-1 - rank]])


def _padded(parts, size, value):
    joined = torch.cat([torch.zeros(0, dtype=torch.int64), *map(torch.as_tensor, parts)])
    return torch.cat([joined, torch.full((size - len(joined),), value)])


def _spread(slots, stride):
    spread = torch.full((len(slots), stride), -1)
    spread[:, 0] = slots
    return spread.flatten()


def first_position(requests, accepted, target_ids, table, layout, shape):
    ids, positions, slots, sample_rows, sample_sources = [], [], [], [], []
    ranks = layout.pcp_size
    own_ids = target_ids.split([request.scheduled for request in requests])
    for index, request in enumerate(requests):
        offsets = offsets_on_rank(request, ranks, layout.pcp_rank)
        kept = request.scheduled - int(accepted["rejected"][index])
        shifted = _padded([own_ids[index][1:kept]], 2 * ranks + request.scheduled, -2)
        shifted[kept - 1 :] = accepted["next_ids"][index]
        for owner in reversed(range(ranks)):
            if kept - 1 in (theirs := offsets_on_rank(request, ranks, owner).tolist()):
                row, source = theirs.index(kept - 1), owner * shape.reqs + index
        sample_rows.append([sum(map(len, ids)) + row])
        sample_sources.append([source])
        ids.append(shifted[offsets].clamp(min=0))
        positions.append((request.computed + offsets).where(offsets < request.scheduled, 0))
        length = request.computed + request.scheduled
        new = slot_of_each_token(layout, table[index], length)[request.computed :]
        split = request.half_rows > 0
        slots.append(_padded([new], len(offsets) * ranks, -1) if split else _spread(new, ranks))
    return {
        "input_ids": _padded(ids, shape.rows, 0),
        "positions": _padded(positions, shape.rows, 0),
        "slots": _padded(slots, shape.rows * ranks, -1),
        "sample_rows": _padded(sample_rows, shape.reqs, 0),
        "sample_sources": _padded(sample_sources, shape.reqs, 0),
    }


def later_position(seq_lens, table, layout, shape):
    slots = [
        slot_of_each_token(layout, row, length)[-1:] if length else [-1]
        for row, length in zip(table, seq_lens.tolist(), strict=False)
    ]
    return {
        "positions": _padded([(seq_lens - 1).clamp(min=0)], shape.reqs, 0),
        "slots": _spread(_padded(slots, shape.reqs, -1), layout.pcp_size),
    }
