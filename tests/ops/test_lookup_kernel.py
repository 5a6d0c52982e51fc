"""lookup_drafts and the host's side of it against the plain reference, with no engine."""

import random
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pytest
import torch

from ascend_spec import ops
from ascend_spec.core import lookup
from ascend_spec.core.buffers import DraftBuffers, TargetBuffers
from ascend_spec.core.drafter import Drafter
from ascend_spec.core.kv_layout import KVLayout
from ascend_spec.core.step import Shape, Sizes, StepPlan
from ascend_spec.ops.counts import last_launches
from ascend_spec.reference import lookup as reference
from ascend_spec.reference.lookup import Chooser, look_up, shared_start

VOCAB = 150_000


@dataclass
class Talk:
    """A request whose whole text is decided, and a model that is right at the given rate."""

    name: str
    script: list
    known: int
    skill: float = 0.5
    chooser: Chooser | None = None
    drafts: list = field(default_factory=list)
    passes: int = 0  # of the model, for those drafts
    in_prompt: bool = False
    silence: float = 0  # how often the model runs out of guesses, as an n-gram drafter does


class Rig:
    def __init__(self, k, reqs, reach, is_blind=False, seed=0):
        sizes, npu = Sizes(k, k + 1, reach, VOCAB, KVLayout(128)), torch.device("npu")
        self.k, self.shape, self.random = k, Shape(reqs * (k + 1), reqs), random.Random(seed)
        self.policy = (min(reach, reference.REACH), is_blind)
        buffers = DraftBuffers.allocate(sizes, self.shape, 1, 1, torch.float32, npu)
        target = TargetBuffers(torch.zeros(self.shape.rows, dtype=torch.int32).npu(), (None,))
        own = lookup.Lookup(reqs, reach, VOCAB, npu, is_blind)
        self.drafter, self.slots = (
            Drafter(buffers, target, None, None, own),
            lookup.SlotsByName(own),
        )
        self.drafted, self.accepted, self.steps = Counter(), Counter(), 0

    def step(self, talks, restarted=frozenset(), passes=None):
        """Verifies each request's drafts, and holds the next ones to the reference."""
        drafter, count, passes = self.drafter, len(talks), self.k if passes is None else passes
        offered = np.array([len(talk.drafts) for talk in talks])
        computed = np.array([talk.known - 1 for talk in talks])
        known_next = np.array([7 if talk.in_prompt else -1 for talk in talks])
        plan = StepPlan(computed, offered + 1, offered, known_next, np.zeros(count, int))
        ids = [token for talk in talks for token in (talk.script[talk.known - 1], *talk.drafts)]
        drafter.target.input_ids[: len(ids)].copy_(torch.tensor(ids))
        names = [None if talk.in_prompt else talk.name for talk in talks]
        plan.slots = self.slots.place(
            names, restarted, lambda index: talks[index].script[: talks[index].known]
        )
        drafter.buffers.upload(plan)
        drafter.buffers.accept(torch.tensor(list(map(self._verify, talks))).int().npu(), VOCAB)
        modelled = list(map(self._model, talks))
        drafter.buffers.tokens[:, :count].copy_(torch.tensor(modelled).T)
        drafter.publish(self.shape, passes)
        published = drafter.buffers.drafts[:count].tolist()
        guesses = drafter.lookup.latest_guesses(self.k)[1].tolist()
        for talk, own, drafts, guess in zip(talks, modelled, published, guesses, strict=True):
            if talk.in_prompt:
                assert drafts == own
                continue
            talk.chooser = talk.chooser or Chooser(*self.policy)
            assert drafts == talk.chooser.step(talk.script[: talk.known], own[:passes], self.k)
            assert guess == (talk.chooser.looked_up or [-1] * self.k)
            talk.drafts, talk.passes = drafts[: self.random.choice([passes, self.k])], passes
        self.steps += 1

    def _verify(self, talk):
        accepted = shared_start(talk.drafts, talk.script[talk.known :])
        for at, token in enumerate(talk.drafts if talk.chooser else ()):
            source = talk.chooser.source if at < talk.passes else "lookup"
            self.drafted[source] += token >= 0
            self.accepted[source] += at < accepted
        gained = talk.script[talk.known : talk.known + accepted + 1]
        talk.known += len(gained)
        return gained + [-1] * (self.k - accepted)

    def _model(self, talk):
        ahead = talk.script[talk.known : talk.known + self.k]
        guesses = [token + (self.random.random() > talk.skill) for token in ahead]
        made = self.random.randrange(self.k) if self.random.random() < talk.silence else self.k
        return guesses[:made] + [-1] * (self.k - made)


def quoting(rng, length, words=30):
    """Random tokens, between copies of earlier stretches."""
    alphabet, text = rng.sample(range(VOCAB - 1), words), []
    while len(text) < length:
        start = rng.randrange(len(text) + 1)
        text += text[start : start + rng.randrange(14)] + rng.choices(alphabet, k=rng.randrange(4))
    return text[:length]


def test_the_reference_by_hand():
    assert look_up([1, 2, 3, 9, 2, 4, 1, 2], 3) == (2, [3, 9, 2])  # the longer match
    assert look_up([2, 3, 2, 4, 5, 2], 2) == (1, [4, 5])  # the later one
    assert look_up([7, 8, 7], 5) == (1, [8, 7, 8, 7, 8])
    assert look_up([5] * 20, 1) == (8, [5])
    assert look_up([1, 2, 3], 3) == look_up([1], 3) == (0, [])
    assert reference.REACH == lookup.REACH


@pytest.mark.parametrize(
    ("k", "reach", "cores", "is_blind"),
    [(3, 512, 48, 0), (1, 31, 1, 0), (7, 50, 2, 0), (15, 16, 3, 0), (3, 64, 4, 1)],
)
def test_random_traffic_gets_the_references_drafts(monkeypatch, k, reach, cores, is_blind):
    """Requests join, leave, swap places, sit out a step and hand their names on. K varies."""
    monkeypatch.setattr(ops, "vector_cores", lambda: cores)
    rig, rng, talks = Rig(k, 9, reach, bool(is_blind)), random.Random(k), {}
    for _ in range(60):
        restarted = {name for name in "abcdefghi" if name not in talks or rng.random() < 0.03}
        for name in sorted(restarted):
            known = rng.choice([1, 2, 9, 70])
            talks[name] = Talk(name, quoting(rng, 1100), known, skill=rng.random(), silence=0.1)
        batch = [talk for talk in talks.values() if rng.random() > 0.04]
        for talk in talks.values():
            talk.in_prompt = rng.random() < 0.02
            if talk.in_prompt or talk not in batch:
                talk.chooser, talk.drafts = None, [] if talk.in_prompt else [-1] * k
            elif rng.random() < 0.1:  # a grammar drops some
                del talk.drafts[rng.randrange(k) :]
        batch = rng.sample(batch, len(batch)) if rng.random() < 0.3 else batch
        rig.step(batch, restarted, passes=rng.choice([k, k, rng.randint(0, k)]))
    report = rig.drafter.stats.report()
    assert (report["drafted_tokens"], report["accepted_tokens"]) == (rig.drafted, rig.accepted)
    assert min(rig.accepted["model"], rig.accepted["lookup"]) > 5


@pytest.mark.parametrize("end", [0, 5, 4095, 4096, 4099, 8191, 8997])
def test_a_match_is_found_at_the_edge_of_a_tile(end):
    text = list(range(1000, 10_000))
    quoted = text[max(end - 7, 0) : end + 1]
    talk = Talk("a", text + quoted + [0] * 3, len(text) + len(quoted) - 1)
    Rig(3, 1, 16384).step([talk])
    assert talk.chooser.looked_up == (text + quoted)[end + 1 : end + 4]


def test_a_dummy_run_changes_nothing():
    rig = Rig(3, 2, 64)
    talks = [Talk(name, quoting(rig.random, 99), 40) for name in "ab"]
    rig.step(talks)
    rig.step(talks)
    own = rig.drafter.lookup
    kept = (own.history, own.tallies, rig.drafter.buffers.drafts)
    before = [each.tolist() for each in kept]
    rig.drafter.buffers.upload(StepPlan.idle())
    rig.drafter.buffers.tokens.fill_(5)
    rig.drafter.publish(rig.shape, 3)
    assert [each.tolist() for each in kept] == before


def test_the_drafts_past_the_models_are_the_lookups():
    text = [1, 2, 3, 4, 5, 6, 9, 1, 2]
    assert Chooser().step(text, [3, 4], 4) == [3, 4, 5, 6]
    assert Chooser().step(text, [7, 4], 4) == [7, 4, 5, 6]
    assert Chooser().step([*text, 8], [7, 4], 4) == [7, 4, 0, 0]


def test_a_placeholder_past_the_vocabulary_is_never_drafted():
    own = Rig(3, 1, 64).drafter.lookup
    own.start(0, [4, VOCAB + 9, -200])
    assert own.history[0, lookup.HEADER :][:3].tolist() == [4, VOCAB - 1, 0]


@dataclass
class FixedRule(Chooser):
    shortest: int = 1  # the lookup wins with any match that long, and with no other

    def _prefers_lookup(self):
        return self._match >= self.shortest


def tokens_a_step(skill, shortest):
    """By the reference, over answers of 128 tokens that quote their prompts and then stray."""
    steps = 0
    for seed in range(40):
        rng = random.Random(seed)
        text = quoting(rng, 340, words=100)
        guesses = [token + (rng.random() > skill) for token in text]
        chooser, known = FixedRule(shortest=shortest) if shortest else Chooser(), 200
        while known < 328:
            drafts = chooser.step(text[:known], guesses[known : known + 3])
            known, steps = known + shared_start(drafts, text[known:]) + 1, steps + 1
    return 40 * 128 / steps


def test_the_choice_spares_a_good_draft_and_helps_a_poor_one():
    alone = reference.LONGEST_MATCH + 1
    assert tokens_a_step(0.98, 0) > 0.99 * tokens_a_step(0.98, alone) > tokens_a_step(0.98, 4)
    assert tokens_a_step(0.3, 0) > tokens_a_step(0.3, 4) > tokens_a_step(0.3, alone)


def counts_at(context, requests):
    rig = Rig(3, requests, 128 * 1024)
    script = [token % 1000 for token in range(context + 20)]
    talks = [Talk(str(index), script, context) for index in range(requests)]
    rig.step(talks)
    rig.step(talks)
    return last_launches()["lookup_drafts"]


@pytest.mark.emulated
def test_the_search_is_bounded_and_only_its_vector_work_grows():
    short, full, longer = (counts_at(context, 1) for context in (2048, 32768, 128 * 1024))
    assert short["scalar_accesses"] == full["scalar_accesses"]
    assert full == longer
    assert full["bytes"] < 1.01 * 4 * lookup.REACH
    assert [full["scalar_accesses"], full["transfers"], full["vector_instructions"]] == [
        125,
        25,
        578,
    ]


@pytest.mark.parametrize(
    ("name", "shape", "message"),
    [
        ("plan", (3, 8), r"plan must be at least \[4, 8\]"),
        ("history", (2, 45), "42 values and two equal rings"),
        ("tallies", (2, 2, 3), "2 by 2"),
        ("drafts", (2, 2), r"num_guesses must lie in \[0, 2\]"),
    ],
)
def test_a_wrong_shape_is_refused(name, shape, message):
    ops.load()
    shapes = {"plan": (4, 8), "next_ids": 2, "rejected": 2, "target_ids": 8}
    shapes |= {"history": (2, 46), "tallies": (2, 2, 2), "drafts": (2, 3), name: shape}
    tensors = {key: torch.empty(size, dtype=torch.int32).to("meta") for key, size in shapes.items()}
    tensors |= {key: tensors[key].long() for key in ("tallies", "drafts")}
    with pytest.raises(RuntimeError, match=message):
        torch.ops.ascend_spec.lookup_drafts(
            **tensors, num_reqs=2, num_guesses=3, is_blind=False, cores=2
        )
