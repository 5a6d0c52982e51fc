"""Each rule of ACL Graph, kept and broken."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch_npu

from ascend_spec_graph.updatable import GraphResources, UpdatableGraph

npu = torch.npu


def capture(work, pool=None):
    graph = npu.NPUGraph()
    with npu.graph(graph, pool=pool):
        result = work()
    return graph, result


@pytest.fixture
def x():
    return torch.ones(2, device="npu")


def test_nothing_runs_during_capture(x, counted):
    graph, doubled = capture(lambda: x.add_(1) * 2)
    assert "launches" not in counted()
    assert x.tolist() == [1, 1]
    assert doubled.isnan().all()
    counted()
    graph.replay()
    assert counted() == {"replays": 1}
    assert doubled.tolist() == [4, 4]


def test_scalars_and_addresses_are_frozen_and_contents_are_not(x):
    state = {"x": x, "factor": torch.tensor(2.0)}
    graph, y = capture(lambda: state["x"] * state["factor"])
    state["x"] = torch.zeros_like(x)
    state["factor"].fill_(9)
    x.fill_(3)
    graph.replay()
    assert y.tolist() == [6, 6]


def test_a_graph_keeps_no_tensor_alive():
    held = [torch.ones(2, device="npu")]
    graph, _ = capture(lambda: held[0].neg())
    held[0] = held[0].clone()
    graph.replay()
    with pytest.raises(RuntimeError, match=r"aten::neg.* has been freed"):
        npu.synchronize()


def test_memory_may_be_freed_once_the_replay_is_launched():
    held = [torch.ones(2, device="npu")]
    graph, y = capture(lambda: held[0].neg())
    graph.replay()
    held.clear()
    assert y.tolist() == [-1, -1]


@pytest.mark.parametrize(("shared", "seen"), [(True, 5), (False, 2)])
def test_graphs_of_one_pool_share_memory(x, shared, seen):
    first, weak = capture(lambda: torch_npu._C._weak_ref_tensor(x * 2))
    second, _ = capture(lambda: x * 5, first.pool() if shared else None)
    first.replay()
    second.replay()
    assert weak.tolist() == [seen, seen]


def test_a_pool_is_freed_with_its_last_graph(x):
    graph, weak = capture(lambda: torch_npu._C._weak_ref_tensor(x * 2))
    graph.reset()
    with pytest.raises(RuntimeError, match="has been freed"):
        weak.tolist()


def test_a_captured_pinned_copy_reads_its_source_at_each_replay(x):
    source = torch.zeros(2).pin_memory()
    graph, _ = capture(lambda: x.copy_(source, non_blocking=True))
    source.fill_(4)
    graph.replay()
    assert x.tolist() == [4, 4]


def on_default_stream(x):
    with npu.stream(npu.default_stream()):
        x.neg()


def fork_without_join(x):
    side = npu.Stream()
    side.wait_stream(npu.current_stream())
    with npu.stream(side):
        x.neg_()
    return side


def end_on_another_stream(graph):
    with npu.stream(npu.Stream()):
        graph.capture_end()


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda x: x[0].item(), "aten::_local_scalar_dense synchronises"),
        (lambda x: x.cpu(), r"aten::copy_ \(device to host\) synchronises"),
        (lambda x: torch.tensor([1], device="npu"), r"aten::copy_ \(host to device\)"),
        (lambda x: x.copy_(torch.ones(2), non_blocking=True), "pageable aten::copy_"),
        (lambda x: x.nonzero(), "aten::nonzero synchronises"),
        (lambda x: x[x > 0], "aten::(nonzero|index)"),
        (lambda x: npu.synchronize(), "torch.npu.synchronize"),
        (lambda x: npu.current_stream().synchronize(), "Stream.synchronize"),
        (lambda x: npu.current_stream().query(), "Stream.query"),
        (lambda x: npu.Event().synchronize(), "Event.synchronize"),
        (lambda x: npu.Event().query(), "Event.query"),
        (on_default_stream, "aten::neg.*the default stream takes no work"),
        (fork_without_join, "not joined back"),
        (lambda x: npu.current_stream().wait_stream(npu.default_stream()), "recorded outside"),
        (lambda x: npu.graph_task_group_begin(npu.current_stream()), "group is still open"),
        (lambda x: npu.graph_task_update_begin(npu.current_stream(), None), "must not be captur"),
        (lambda x: npu.NPUGraph().capture_begin(), "another capture is in progress"),
        (lambda x: end_on_another_stream(npu.NPUGraph()), "on the stream that began it"),
    ],
)
def test_illegal_during_capture(x, action, message):
    with pytest.raises(RuntimeError, match=message):
        capture(lambda: action(x))


def test_a_stream_that_is_joined_back_is_captured(x):
    graph, _ = capture(lambda: npu.current_stream().wait_stream(fork_without_join(x)))
    assert x.tolist() == [1, 1]
    graph.replay()
    assert x.tolist() == [-1, -1]


def test_misuse_of_a_graph_object(x, monkeypatch):
    with pytest.raises(RuntimeError, match="holds no capture"):
        npu.NPUGraph().replay()
    with pytest.raises(RuntimeError, match="default stream cannot be captured"):
        npu.NPUGraph().capture_begin()
    graph, _ = capture(x.neg)
    with pytest.raises(RuntimeError, match="already holds a capture"), npu.graph(graph):
        pass
    with pytest.raises(RuntimeError, match="replay: illegal during capture"):
        capture(graph.replay)
    monkeypatch.setenv("TASK_QUEUE_ENABLE", "2")
    with pytest.raises(RuntimeError, match="TASK_QUEUE_ENABLE=2"):
        capture(x.neg)


def test_a_capture_ends_on_the_thread_that_began_it():
    graph, stream = npu.NPUGraph(), npu.Stream()

    def end():
        with npu.stream(stream):
            graph.capture_end()

    with npu.graph(graph, stream=stream), ThreadPoolExecutor(1) as other_thread:
        assert "the thread that began it" in str(other_thread.submit(end).exception())


class Accumulator:
    """total += amount, as an updatable task behind an external event."""

    def __init__(self):
        self.total = torch.zeros(1, device="npu")
        self.event, self.stream = npu.ExternalEvent(), npu.Stream()

    def work(self):
        stream = npu.current_stream()
        self.event.wait(stream)
        self.event.reset(stream)
        npu.graph_task_group_begin(stream)
        self.total.add_(1)
        self.handle = npu.graph_task_group_end(stream)

    def update(self, issue):
        with npu.stream(self.stream):
            npu.graph_task_update_begin(self.stream, self.handle)
            issue(self.total)
            npu.graph_task_update_end(self.stream)
            self.event.record(self.stream)


@pytest.fixture
def task():
    task = Accumulator()
    task.graph, _ = capture(task.work)
    return task


def test_an_update_may_come_after_or_before_the_replay(task, counted):
    task.graph.replay()
    copied = task.total.clone()  # queued behind the paused replay
    counted()
    task.update(lambda total: total.add_(10))
    assert counted() == {"task_updates": 1}
    assert copied.item() == 10
    task.update(lambda total: total.add_(100))
    assert task.total.item() == 10  # an update computes nothing
    task.graph.replay()
    assert task.total.item() == 110


def test_updated_arguments_persist(task):
    for issue in (lambda total: total.add_(10), lambda total: None):
        task.graph.replay()
        task.update(issue)
        npu.synchronize()
    assert task.total.item() == 20


def test_a_missed_update_is_a_deadlock_that_names_the_op(task):
    task.graph.replay()
    with pytest.raises(RuntimeError, match=r"deadlock: a replay missed the update of aten::add"):
        npu.synchronize()


def test_an_early_update_overtakes_the_last_replay_and_its_event_is_lost(task):
    for amount in (10, 100):
        task.graph.replay()
        task.update(lambda total, amount=amount: total.add_(amount))
    with pytest.raises(RuntimeError, match="deadlock"):
        npu.synchronize()
    assert task.total.item() == 100


def test_our_graph_keeps_its_updates_in_order():
    task = Accumulator()
    graph = UpdatableGraph(task.work, GraphResources(None, task.stream))
    for amount in (10, 100):
        graph.replay(lambda _, amount=amount: task.update(lambda total: total.add_(amount)))
    assert task.total.item() == 110


def test_an_update_stream_that_waits_for_its_own_replay_deadlocks(task):
    task.graph.replay()
    task.stream.wait_stream(npu.current_stream())
    task.update(lambda total: None)
    with pytest.raises(RuntimeError, match=r"deadlock.*streams wait for each other"):
        npu.synchronize()


def test_an_update_may_rebind_memory_that_must_then_stay_alive(task):
    operand = [torch.ones(1, device="npu")]
    task.graph.replay()
    task.update(lambda total: total.add_(operand[0]))
    operand.clear()
    assert task.total.item() == 1
    task.graph.replay()
    task.update(lambda total: None)
    with pytest.raises(RuntimeError, match=r"aten::add.* has been freed"):
        npu.synchronize()


@pytest.mark.parametrize(
    "issue", [lambda total: total.mul_(2), lambda total: total.add_(1).add_(1)]
)
def test_an_update_must_match_its_group(task, issue):
    with pytest.raises(RuntimeError, match=r"for a group of \[aten::add"):
        task.update(issue)


def test_misuse_of_groups_and_updates(task):
    with pytest.raises(RuntimeError, match="must be capturing"):
        npu.graph_task_group_begin(task.stream)
    with pytest.raises(RuntimeError, match="nothing was begun"):
        npu.graph_task_update_end(task.stream)
    with pytest.raises(RuntimeError, match="twice with no record"):
        task.event.wait(task.stream)
    npu.graph_task_update_begin(task.stream, task.handle)
    with pytest.raises(RuntimeError, match="another task group or update is open"):
        npu.graph_task_update_begin(npu.Stream(), task.handle)
    npu.graph_task_update_end(task.stream)
