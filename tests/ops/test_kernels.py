"""The compiled kernels against the oracle, and the host's lengths against the kernels'."""

from dataclasses import astuple, dataclass, fields
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ascend_spec import ops
from ascend_spec.core.buffers import DraftBuffers, TargetBuffers
from ascend_spec.core.drafter import Drafter
from ascend_spec.core.key_lengths import KeyLengths
from ascend_spec.core.kv_layout import KVLayout
from ascend_spec.core.step import Shape, Sizes, StepPlan
from ascend_spec.core.verdict import StoredOutcome
from tests.ops import oracle

VOCAB = 1000
UNTOUCHED = -77
BUFFERS = [field.name for field in fields(DraftBuffers) if field.type is torch.Tensor]
KEY_BUFFERS = ("block_tables", "visible_keys", "exact_rows")


@dataclass
class Request:
    computed: int
    scheduled: int
    drafts: int
    known_next: int
    half_rows: int
    first_block: int


@st.composite
def layouts(draw):
    block_size = draw(st.sampled_from([16, 48, 128, 300]))
    pcp_size, dcp_size = draw(st.integers(1, 4)), draw(st.integers(1, 2))
    rank = draw(st.integers(0, pcp_size * dcp_size - 1))
    interleave = draw(st.sampled_from([1, 4, block_size]))
    return KVLayout(block_size, pcp_size * dcp_size, rank, interleave, pcp_size, rank // dcp_size)


@st.composite
def requests(draw, layout, k, max_len):
    """A request and its sampled row. It ends near a block edge, near the limit, or anywhere."""
    edge = layout.block_size * draw(st.integers(0, 8))
    near = draw(st.sampled_from([edge, max_len, draw(st.integers(1, max_len))]))
    length = min(max(near + draw(st.integers(-k - 1, k + 1)), 1), max_len)
    decode = draw(st.booleans())
    scheduled = draw(st.integers(1, min(length, k + 1 if decode else 600)))
    drafts = scheduled - 1 if decode else 0
    known_next = -1 if decode else draw(st.sampled_from([-1, 0, 7]))
    half_rows = 0 if decode or layout.pcp_size == 1 else -(-scheduled // (2 * layout.pcp_size))
    valid = draw(st.lists(st.integers(0, VOCAB - 1), min_size=1, max_size=drafts + 1))
    filler = draw(st.sampled_from([-1, VOCAB]))
    row = valid + [filler] * (k + 1 - len(valid))
    first_block = draw(st.integers(0, (length - drafts - 1) // layout.span))
    return Request(length - scheduled, scheduled, drafts, known_next, half_rows, first_block), row


@st.composite
def steps(draw):
    layout, k = draw(layouts()), draw(st.integers(1, 15))
    max_len = draw(st.sampled_from([20, 256, 1025]))
    drawn = draw(st.lists(requests(layout, k, max_len), min_size=1, max_size=5))
    if max_len == 20:  # more requests than one window of the kernels holds
        drawn *= draw(st.sampled_from([1, 1, 1, 70]))
    batch, sampled = zip(*drawn, strict=True)
    return SimpleNamespace(
        layout=layout,
        k=k,
        passes=draw(st.sampled_from([k, draw(st.integers(1, k))])),
        max_len=max_len,
        requests=batch,
        sampled=torch.tensor(sampled, dtype=torch.int32),
        padding=draw(st.integers(0, 3)),
        cores=draw(st.sampled_from([1, 2, k, 40, 65535])),
    )


def fill_arguments(drafter, shape, cores=1, passes=None):
    b, layout = drafter.buffers, drafter.sizes.layout
    names = "plan seq_lens next_ids rejected input_ids sample_rows sample_sources positions slots"
    return {
        **{name: getattr(b, name) for name in [*names.split(), *KEY_BUFFERS]},
        "max_model_len": drafter.sizes.max_model_len,
        **vars(layout),
        "target_ids": drafter.target.input_ids,
        "source_table": drafter.target.block_tables[0],
        "num_positions": passes or drafter.sizes.num_positions,
        "verify_rows": drafter.sizes.verify_width,
        "num_rows": shape.rows,
        "num_reqs": shape.reqs,
        "cores": cores,
    }


def make_drafter(k, shape, layout, target_ids, table, max_len):
    npu = torch.device("npu")
    sizes = Sizes(k, k + 1, max_len, VOCAB, layout)
    buffers = DraftBuffers.allocate(sizes, shape, table.shape[1], 1, torch.half, npu)
    for name in BUFFERS:
        getattr(buffers, name).fill_(UNTOUCHED)
    target = TargetBuffers(target_ids.int().npu(), (table.int().npu(),))
    return Drafter(buffers, target, model=None, choose=None)


def accept(drafter, plan, sampled):
    drafter.buffers.upload(plan)
    drafter.buffers.accept(sampled.npu(), VOCAB)


def assert_holds(buffer, expected, name):
    """The buffer starts with `expected`, and nothing after that was written."""
    assert buffer[: len(expected)].tolist() == expected.tolist(), name
    assert (buffer[len(expected) :] == UNTOUCHED).all(), f"{name} is written past its rows"


@settings(
    max_examples=300, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
@given(steps())
def test_kernels_equal_the_oracle(step):
    assert_equals_the_oracle(step)


@pytest.mark.parametrize("first_block", [0, 3])
def test_a_table_row_that_takes_several_copies(first_block):
    """The decoding request's position 0 fills one copy exactly, and its others need a second."""
    length = (4096 + first_block) * 16
    batch = [Request(length - 4, 4, 3, -1, 0, first_block), Request(139_000, 9, 0, 5, 0, 4100)]
    sampled = torch.tensor([[1, 2, 3, 4]] * 2, dtype=torch.int32)
    sizes = {
        "layout": KVLayout(16),
        "k": 3,
        "passes": 3,
        "max_len": 140_000,
        "padding": 1,
        "cores": 2,
    }
    assert_equals_the_oracle(SimpleNamespace(requests=batch, sampled=sampled, **sizes))


def test_accept_tokens_with_more_batches_than_cores_and_extreme_ids():
    count, generator = 41 * 64 + 3, torch.Generator().manual_seed(0)
    ids = torch.tensor([0, 1, 2, VOCAB - 1] * 6 + [VOCAB, -1, 2**31 - 1, -(2**31)])
    sampled = ids[torch.randint(len(ids), (count, 11), generator=generator)].int()
    batch = [Request(index % 50, 11, 10, -1, 0, 0) for index in range(count)]
    plan = StepPlan(*np.array([astuple(request)[:-1] for request in batch]).T)
    drafter = make_drafter(3, Shape(1, count), KVLayout(64), torch.ones(1), torch.ones(1, 1), 60)
    accept(drafter, plan, sampled)
    expected = oracle.accept_tokens(batch, sampled, VOCAB, 60, 3)
    for name in ("next_ids", "valid_counts", "rejected"):
        assert_holds(getattr(drafter.buffers, name).cpu(), expected[name], name)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(0, 300), st.integers(0, 3), st.sampled_from([1, 3, 48]), st.randoms())
def test_the_verdict_is_gathered_by_slot(live, padding, cores, random):
    reqs, count = max(live + padding, 1), live + 5
    slots = np.array(random.sample(range(count), live), dtype=np.int32)
    kept, last_ids, prompt_ids = (torch.randint(1, 2**31 - 20, (count,)) for _ in range(3))
    in_prompt, rejected = torch.rand(live) < 0.3, torch.randint(16, (live,))
    lengths = torch.cat([kept[slots] + rejected, torch.zeros(reqs - live, dtype=torch.int64)])
    ones = np.ones(live, dtype=np.int32)
    plan = StepPlan(ones, ones, 0 * ones, in_prompt.numpy() - 1, 0 * ones, slots=slots)
    b = make_drafter(3, Shape(1, reqs), KVLayout(64), torch.ones(1), torch.ones(1, 1), 60).buffers
    b.upload(plan)
    stored = (lengths.int(), kept.int(), last_ids, prompt_ids.int())
    with patch.object(ops, "vector_cores", lambda: cores):
        b.gather(StoredOutcome(*(each.npu() for each in stored)), reqs)
    assert_holds(b.next_ids.cpu(), prompt_ids[slots].where(in_prompt, last_ids[slots]), "next_ids")
    assert_holds(b.rejected.cpu(), rejected * ~in_prompt, "rejected")
    assert_holds(b.request_slots.cpu(), np.append(slots, [-1] * (reqs - live)), "request_slots")


def assert_equals_the_oracle(step):
    layout, live = step.layout, len(step.requests)
    *columns, first_blocks = np.array([astuple(request) for request in step.requests]).T
    plan = StepPlan(*columns)
    plan.first_block = first_blocks
    shape = Shape(int(plan.local_rows.sum()) + step.padding * (step.k + 1), live + step.padding)
    width = -(-step.max_len // (layout.block_size * layout.world))
    generator = torch.Generator().manual_seed(0)
    table = 1 + torch.randperm(shape.reqs * width, generator=generator).view(shape.reqs, width)
    target_ids = torch.randint(-1, VOCAB, (int(plan.scheduled.sum()),), generator=generator)
    drafter = make_drafter(step.k, shape, layout, target_ids, table, step.max_len)

    accept(drafter, plan, step.sampled)
    torch.ops.ascend_spec.fill_metadata(**fill_arguments(drafter, shape, step.cores, step.passes))

    got = {name: getattr(drafter.buffers, name).cpu() for name in BUFFERS}
    accepted = oracle.accept_tokens(step.requests, step.sampled, VOCAB, step.max_len, step.passes)
    for name in ("seq_lens", "positions", "slots", *KEY_BUFFERS):
        assert (got[name][step.passes :] == UNTOUCHED).all(), f"{name} of a later position"
    for name in ("next_ids", "valid_counts", "rejected"):
        assert_holds(got[name], accepted[name], name)
    sizes = (drafter.sizes, plan, shape)
    exact, bounds = KeyLengths(*sizes, accepted["valid_counts"].numpy()), KeyLengths(*sizes, None)
    for position, seq_lens in enumerate(accepted["seq_lens"]):
        assert_holds(got["seq_lens"][position], seq_lens, f"seq_lens[{position}]")
        if position:
            expected = oracle.later_position(seq_lens, table, layout, shape)
        else:
            expected = oracle.first_position(
                step.requests, accepted, target_ids, table, layout, shape
            )
        for name, values in expected.items():
            buffer = got[name][position] if got[name].ndim == 2 else got[name]
            assert_holds(buffer, values, f"{name}[{position}]")

        keys = {name: got[name][position] for name in KEY_BUFFERS}
        on_host = (exact.kv_lengths(position), bounds.kv_lengths(position))
        for row, request in enumerate(step.requests):
            lengths = (int(seq_lens[row]), *(int(each[row]) for each in on_host))
            assert_keys(step, position, row, request, table[row], keys, *lengths)
        for row in range(live, shape.reqs):
            assert_holds(keys["block_tables"][row], torch.tensor([0]), "a padding row's table")


def assert_keys(step, position, row, request, blocks, got, length, exact, bound):
    """Given the host's exact length, or only its bound, attention reads the window's keys."""
    layout, rows = step.layout, step.k + 1
    first_block = request.first_block if position or request.drafts else 0
    skipped = first_block * layout.span

    def stored_here(tokens):
        return int(oracle.owned(layout, tokens)[skipped:].sum())

    in_reach = blocks[first_block:][: -(-bound // layout.span)]
    assert_holds(got["block_tables"][row], in_reach, f"table[{position}]")
    assert exact == (length - skipped if length else 1) <= bound
    if position == 0:
        visible = [stored_here(request.computed + 1 + offset) for offset in range(rows)]
        assert got["visible_keys"][row * rows :][:rows].tolist() == visible
        return
    copy = int(got["exact_rows"][row]) - row * rows
    assert 0 <= copy < rows <= bound
    if length:
        assert torch.ones(rows, bound).tril(bound - rows)[copy].sum() == exact
        assert got["visible_keys"][row] == stored_here(length) == layout.local_lengths(exact)


@pytest.fixture
def arguments():
    shape = Shape(8, 2)
    drafter = make_drafter(3, shape, KVLayout(128), torch.zeros(8), torch.ones(2, 3), max_len=200)
    drafter.buffers.plan.zero_()
    return fill_arguments(drafter, shape)


def test_a_step_with_no_request_writes_no_kv(arguments):
    torch.ops.ascend_spec.fill_metadata(**arguments)
    slots = arguments["slots"].cpu()
    assert slots[0, :8].tolist() == [-1] * 8
    assert slots[1:, :2].tolist() == [[-1, -1]] * 2


BAD_ARGUMENTS = [
    ("slots", lambda x: x.long(), "slots must be Int, not Long"),
    ("plan", lambda x: x[:2], r"plan must be at least \[3, 8\]"),
    ("positions", lambda x: x[:2], "positions must be at least"),
    ("positions", lambda x: x[:, ::2], "positions must be contiguous"),
    ("source_table", lambda x: x[:, :2].contiguous(), "source_table's width"),
    ("num_rows", lambda _: 1000, "input_ids must be at least"),
    ("block_size", lambda _: 0, "block_size must lie in"),
    ("interleave", lambda _: 3, "interleave must divide block_size"),
    ("rank", lambda _: 1, r"rank must lie in \[0, 0\]"),
    ("max_model_len", lambda _: 385, r"max_model_len must lie in \[1, 384\]"),
    ("visible_keys", lambda x: x[:, :8].contiguous(), "visible_keys must have verify_rows"),
    ("num_positions", lambda _: 4, "seq_lens must be at least"),
    ("cores", lambda _: 0, "cores must lie in"),
]


@pytest.mark.parametrize("device", ["npu", "meta"])
@pytest.mark.parametrize(("name", "spoil", "message"), BAD_ARGUMENTS)
def test_bad_arguments_are_named(arguments, device, name, spoil, message):
    arguments = {key: x.to(device) if torch.is_tensor(x) else x for key, x in arguments.items()}
    torch.ops.ascend_spec.fill_metadata(**arguments)
    with pytest.raises(RuntimeError, match=f"ascend_spec::fill_metadata: .*{message}"):
        torch.ops.ascend_spec.fill_metadata(**arguments | {name: spoil(arguments[name])})


def test_a_host_tensor_is_refused(arguments):
    with pytest.raises(RuntimeError, match="target_ids is on cpu"):
        torch.ops.ascend_spec.fill_metadata(**arguments | {"target_ids": torch.zeros(8).int()})


@pytest.mark.parametrize("device", ["npu", "meta"])
def test_accept_tokens_checks_its_arguments(device):
    ops.load()

    def call(counts_type):
        plan, sampled, ids = (
            torch.zeros(size, dtype=torch.int32, device=device) for size in ((3, 8), (2, 4), 2)
        )
        counts = ids.to(counts_type, copy=True)
        torch.ops.ascend_spec.accept_tokens(plan, sampled, ids, counts, ids.clone(), 9)

    call(torch.int64)
    with pytest.raises(RuntimeError, match="accept_tokens: valid_counts must be Long"):
        call(torch.int32)
