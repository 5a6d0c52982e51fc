"""What a step asks of the vector cores at a size that no engine test reaches."""

import functools

import numpy as np
import pytest
import torch

from ascend_spec.core.kv_layout import KVLayout
from ascend_spec.core.step import Shape, StepPlan
from ascend_spec.ops.counts import last_launches
from tests.ops.test_kernels import BUFFERS, UNTOUCHED, accept, make_drafter

pytestmark = [pytest.mark.emulated, pytest.mark.xdist_group(__name__)]

KERNELS = ("accept_tokens", "fill_metadata")
COUNTS = ("cores", "bytes", "scalar_accesses", "transfers", "vector_instructions")
K, LONG = 3, 128 * 1024
ONE_RANK, FOUR_RANKS = KVLayout(128), KVLayout(128, world=4, rank=1, pcp_size=2)


@functools.cache
def step(context, requests=256, scheduled=K + 1, layout=ONE_RANK):
    """The counts of each kernel, and the bytes that it has to read or write, each once."""
    decoding = scheduled == K + 1
    length = context - K  # so that every position fits
    row = (length - scheduled, scheduled, K * decoding, -1, 0)
    plan = StepPlan(*np.array([row] * requests).T)
    shape = Shape(plan.num_rows, requests)
    table = torch.ones(requests, LONG // layout.span)
    drafter = make_drafter(K, shape, layout, torch.ones(shape.rows), table, LONG)
    sampled = torch.ones(requests, K + 1, dtype=torch.int32)

    def written():
        buffers = [getattr(drafter.buffers, name).cpu() for name in BUFFERS]
        total = sum(int((each != UNTOUCHED).sum()) * each.element_size() for each in buffers)
        unread = drafter.buffers.plan[0].nbytes + 32 * -(-requests // 8)  # the header and the slots
        return total - unread

    accept(drafter, plan, sampled)
    plan_and_accepted = written()
    drafter.fill_metadata(shape, K)
    ids_and_blocks = 4 * requests * (scheduled - 1 + -(-context // layout.span))
    valid_counts = 8 * requests  # which fill_metadata does not read
    needed = (plan_and_accepted + sampled.nbytes, written() - valid_counts + ids_and_blocks)
    return last_launches(), dict(zip(KERNELS, needed, strict=True))


def test_the_counts_at_256_requests_of_128k_tokens():
    counts, _ = step(LONG)
    assert {kernel: [counts[kernel][name] for name in COUNTS] for kernel in KERNELS} == {
        "accept_tokens": [4, 16_384, 8, 5, 88],
        "fill_metadata": [48, 4_240_576, 315, 90, 328],
    }


@pytest.mark.parametrize("layout", [ONE_RANK, FOUR_RANKS])
def test_only_the_bytes_grow_with_the_context(layout):
    (short, _), (long, _) = step(1024, layout=layout), step(LONG, layout=layout)
    for kernel in KERNELS:
        assert short[kernel] | {"bytes": 0} == long[kernel] | {"bytes": 0}


def test_scalar_accesses_do_not_grow_with_a_prompt():
    (short, _), (long, _) = (step(LONG, 1, scheduled) for scheduled in (16, 8192))
    for kernel in KERNELS:
        assert short[kernel]["scalar_accesses"] == long[kernel]["scalar_accesses"]


@pytest.mark.parametrize("size", [(LONG,), (1024,), (128, 1), (LONG, 1, 8192)], ids=str)
def test_bytes_stay_within_twice_what_is_read_or_written(size):
    counts, needed = step(*size)
    for kernel in KERNELS:
        assert needed[kernel] <= counts[kernel]["bytes"] <= 2 * needed[kernel]
