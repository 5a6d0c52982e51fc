"""The drafter with no engine: a toy model and a toy host, and values worked out by hand."""

from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from ascend_spec.core.buffers import DraftBuffers, TargetBuffers
from ascend_spec.core.choice import Likeliest
from ascend_spec.core.drafter import Drafter
from ascend_spec.core.kv_layout import KVLayout
from ascend_spec.core.seams import Setting
from ascend_spec.core.step import Shape, Sizes, StepPlan
from ascend_spec_graph.audit import AddressChanged
from ascend_spec_graph.updatable import GraphResources, UpdatableGraph

VOCAB = 1000
SIZES = Sizes(3, 4, max_model_len=256, vocab_size=VOCAB, layout=KVLayout(128))
PADDED = Shape(rows=12, reqs=3)


class Adder:
    """Drafts a row's id, plus its rotary position, plus its state, which it passes on."""

    turn = 0

    def first_states(self, target_states):
        return target_states

    def rotary_positions(self, position):
        return position.views.positions + self.turn

    def forward(self, ids, rotary, states):
        return (ids + rotary)[:, None] + states, states

    def logits(self, states):
        return -(torch.arange(VOCAB, device=states.device) - states).abs()


class Notebook:
    """A scope and an attention, which note what they are asked."""

    def __init__(self):
        self.agreed, self.entered, self.updates = [], [], []

    def agree(self, shape, as_graph):
        self.agreed.append((shape, as_graph))

    @contextmanager
    def enter(self, position, metadata):
        self.entered.append((position.number, len(position.views.input_ids), metadata))
        yield

    def arrange(self, position, *inputs):
        return [torch.cat([each, each]) for each in inputs]

    def locate(self, position, rows, sources):
        return rows, None

    def prepare(self, position):
        pass

    def metadata(self, position):
        return position.lengths.kv_lengths(position.number).tolist()

    def capture(self, positions, work):
        graph = UpdatableGraph(work, GraphResources(None, torch.npu.Stream()))
        return lambda positions: graph.replay(
            lambda stream: self.updates.append(list(map(self.metadata, positions)))
        )


def on_npu(values):
    return torch.tensor(values, dtype=torch.int32).npu()


def make_drafter(choice=None, audited=None, sizes=SIZES, tables=([[1, 2], [3, 4], [0, 0]],)):
    buffers = DraftBuffers.allocate(sizes, PADDED, 2, 1, torch.float32, torch.device("npu"))
    target = TargetBuffers(on_npu([5, 6, 7, 8, 20, 21, 22, 23]), tuple(map(on_npu, tables)))
    return Drafter(buffers, target, Adder(), choice or Likeliest(), audited=audited)


def two_decodes():
    """Of 10 and 30 cached tokens, each with three drafts."""
    return StepPlan(*np.array([[10, 30], [4, 4], [3, 3], [-1, -1], [0, 0]]))


def step(drafter, host, counts=(2, 4), passes=3):
    """The first request accepts one draft, and the second all. Row r has the state 10 r."""
    plan, rows = two_decodes(), 10 * torch.arange(8.0)[:, None].npu()
    states = SimpleNamespace(own_rows=lambda: rows, stage=lambda to: to[:8].copy_(rows))
    drafter.buffers.upload(plan)
    next_ids, gained = drafter.buffers.accept(on_npu([[6, 50, -1, -1], [21, 22, 23, 60]]), VOCAB)
    assert (next_ids.tolist(), gained.tolist()) == ([50, 60], [2, 4])
    setting, counts = Setting(host, host, passes), counts and np.array(counts)
    return drafter.draft(plan, states, setting, Shape(8, 2), counts)[:, :passes].tolist()


def capture(drafter, host, shape=PADDED, passes=3):
    drafter.capture(shape, Setting(host, host, passes), False)


# 50 + 11 + 10, then + 12 + 10 and + 13 + 10. 60 + 33 + 70, then + 34 + 70 and + 35 + 70.
DRAFTS = [[71, 93, 116], [163, 267, 372]]


def test_each_position_has_a_scope_and_its_exact_keys():
    host = Notebook()
    assert step(make_drafter(), host) == DRAFTS
    assert host.entered == [(0, 8, [14, 34]), (1, 2, [13, 35]), (2, 2, [14, 36])]
    assert host.agreed == [(Shape(8, 2), False)]


def test_a_replay_gives_the_same_drafts_and_calls_no_model():
    drafter, host = make_drafter(), Notebook()
    capture(drafter, host)
    host.entered.clear()
    assert step(drafter, host) == DRAFTS
    assert (host.entered, host.agreed) == ([], [(PADDED, True)] * 2)
    assert host.updates == [[[14, 34, 4], [13, 35, 1], [14, 36, 1]]]
    assert drafter.stats.report()["replays_by_size"] == {"12": 1}


def test_an_idle_replay_writes_no_kv_and_leaves_the_published_drafts():
    drafter, host = make_drafter(), Notebook()
    capture(drafter, host)
    step(drafter, host)
    drafter.dummy_run(PADDED, Setting(host, None, 3), False, PADDED)
    assert len(host.updates) == 2
    assert drafter.buffers.slots[:, :3].unique().tolist() == [-1]
    assert drafter.buffers.drafts[:2].tolist() == DRAFTS


def test_without_the_counts_attention_gets_bounds():
    host = Notebook()
    assert step(make_drafter(), host, counts=None) == DRAFTS
    assert [keys for *_, keys in host.entered] == [[14, 34], [15, 35], [16, 36]]


def test_rotary_positions_are_the_models_and_slots_are_not():
    drafter = make_drafter()
    drafter.model.turn = 100
    assert step(drafter, Notebook()) == [[171, 293, 416], [263, 467, 672]]
    assert drafter.buffers.slots[1:, :2].tolist() == [[140, 418], [141, 419]]


def test_the_chosen_token_is_the_one_fed_back():
    one_higher = Likeliest(offsets=torch.ones(VOCAB, dtype=torch.int64).npu())
    assert step(make_drafter(one_higher), Notebook()) == [[72, 95, 119], [164, 269, 375]]


def test_the_audit_sees_the_hosts_memory_move():
    memory, host = {"cache": torch.zeros(1).npu()}, Notebook()
    drafter, kept = make_drafter(audited=lambda: memory), memory["cache"]
    capture(drafter, host)
    assert step(drafter, host) == DRAFTS
    memory["cache"] = kept.clone()
    with pytest.raises(AddressChanged, match=r"runner\.cache"):
        step(drafter, host)


@pytest.mark.parametrize(
    ("window", "blocks"), [(1, [2, 0]), (44, [2, 0]), (45, [1, 0]), (2**31 - 1, [0, 0])]
)
def test_the_window_is_whole_blocks(window, blocks):
    """300 and 31 tokens are known, in the host's own int32."""
    plan = StepPlan(*np.array([[299, 30], [4, 4], [3, 3], [-1, -1], [0, 0]], dtype=np.int32))
    assert plan.within_window(replace(SIZES, window=window)).first_block.tolist() == blocks
    assert plan.first_block.tolist() == [0, 0]


@pytest.mark.parametrize(("most", "passes"), [(2, 2), (3, 1), (5, 2)])
def test_the_passes_the_most_drafts_and_the_verify_width_are_apart(most, passes):
    """The target has verified three drafts, whatever the drafter goes on to do."""
    drafter, host = make_drafter(sizes=replace(SIZES, num_positions=most)), Notebook()
    assert step(drafter, host, counts=None, passes=passes) == [own[:passes] for own in DRAFTS]
    assert [number for number, *_ in host.entered] == list(range(passes))
    if passes > 1:  # of four copies of each query, those that see 13 of 15 keys and 35 of 35
        assert drafter.buffers.exact_rows[1, :2].tolist() == [1, 7]


def test_with_no_pass_position_0_still_writes_its_keys_and_nothing_is_chosen():
    drafter, host = make_drafter(choice=lambda *_: pytest.fail("it chose a token")), Notebook()
    step(drafter, host, passes=0)
    assert host.entered == [(0, 8, [14, 34])]
    assert drafter.buffers.slots[0, :4].tolist() == [138, 139, 140, 141]


def test_a_step_takes_the_smallest_graph_of_its_width_and_its_passes():
    drafter, host = make_drafter(), Notebook()
    for shape, passes in ((PADDED, 3), (Shape(8, 2), 2), (Shape(6, 3), 3), (Shape(4, 1), 3)):
        capture(drafter, host, shape, passes)
    chosen = {}
    for passes in range(4):
        assert step(drafter, host, passes=passes) == [own[:passes] for own in DRAFTS]
        chosen[passes] = host.agreed[-1]
    smallest = Shape(8, 2)
    assert chosen == {
        0: (smallest, True),
        1: (smallest, False),
        2: (smallest, True),
        3: (PADDED, True),
    }


def test_each_cache_group_has_its_own_slots_and_block_tables():
    drafter = make_drafter(tables=([[1, 2], [3, 4], [0, 0]], [[5, 6, 0], [7, 8, 0], [0, 0, 0]]))
    step(drafter, Notebook())
    groups = (drafter.buffers, *drafter.other_groups)
    assert [own.slots[1, :2].tolist() for own in groups] == [[140, 418], [652, 930]]
    assert [own.block_tables[1, :2, 0].tolist() for own in groups] == [[1, 3], [5, 7]]
