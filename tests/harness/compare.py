"""Holds a recorded run to transformers and to the dense reference."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import torch

from ascend_spec.observe.against_reference import Limits, reference_side
from ascend_spec.observe.comparison import Comparison, Side
from ascend_spec.observe.lookup_rows import LookupRow, proposed
from ascend_spec.observe.runs import Completion, DraftRow, Trace, request_number
from tests.harness.engine import RUNNER_V2

# The largest difference in a logit that rounding explains. Logits here have a spread of about 1.
TOLERANCE = {"float32": 1e-4, "float16": 0.03, "bfloat16": 0.25}


@dataclass
class TinyTolerance:
    """In float32, ids must be equal. Otherwise a near-tie may go either way."""

    dtype: str

    def errors(self, ours, theirs, scale):
        return np.abs(ours - theirs) / (TOLERANCE[self.dtype] * max(1, scale))

    def margin(self, scale):
        return 0 if self.dtype == "float32" else TOLERANCE[self.dtype]


@dataclass
class Draft:
    """One request's drafts in one step."""

    row: DraftRow
    offered: int = 0  # how many of them the next step verified
    accepted: int = 0


def offered_ids(step, row):
    """Async scheduling offers -1 in place of the drafts of a request that sat out a step."""
    if not step["offered"][row] or (RUNNER_V2 and step["in_prompt"][row]):  # that one pads with 0
        return []
    start = sum(step["offered"][:row])
    return [int(x) for x in step["offered_ids"][start : start + step["offered"][row]] if x >= 0]


def drafts_by_request(run, with_empty=False):
    """Rebuilt from the sampler's tokens alone, with none of the drafter's own bookkeeping."""
    generated = [[] for _ in run.requests]
    drafts = [[] for _ in run.requests]
    for number, step in enumerate(run.steps):
        for row, name in enumerate(step["requests"]):
            if step["mid_prompt"][row]:
                continue
            index = request_number(name)
            sampled = [int(token) for token in step["sampled"][row] if token >= 0]
            if offered := offered_ids(step, row):
                assert drafts[index], "a phantom draft was accepted, or at least verified"
                last = drafts[index][-1]
                assert offered == proposed(last.row)[: len(offered)], "other drafts were verified"
                last.offered, last.accepted = len(offered), len(sampled) - 1
            before = len(run.requests[index].prompt) + len(generated[index])
            generated[index] += sampled
            scheduled, slots = step["scheduled"][row], step["offered"][row]
            sizes = (before + slots - scheduled, scheduled, slots, before + len(sampled))
            ids = step["drafts"][row].astype(int).tolist()
            if not ids:  # K was 0, or on runner V2 the step was every request's last
                drafts[index] += [Draft(DraftRow(number, 0, index, *sizes, ids))] * with_empty
                continue
            logits = [] if step["logits"] is None else list(step["logits"][row])
            own = DraftRow(number, 0, index, *sizes, ids, logits=logits)
            if step["looked_up"] is not None:
                own = LookupRow.of(
                    own, step["modelled"][row], step["looked_up"][row], step["is_blind"]
                )
            drafts[index].append(Draft(own))
    for output, tokens in zip(run.outputs, generated, strict=True):
        assert tokens[: len(output)] == output, "the output is not what the sampler gave"
    return drafts


def _assert_no_fault(run, rows, reference, limits, dtype):
    prompts = [request.prompt for request in run.requests]
    ours = Side("ours", [Completion(output) for output in run.outputs], Trace(rows))
    theirs = reference_side(reference, prompts, ours, limits)
    for request, own, wanted in zip(run.requests, run.outputs, theirs.completions, strict=True):
        if not request.unconstrained_greedy:
            wanted.tokens = own
    found = Comparison(prompts, ours, theirs, TinyTolerance(dtype)).agreement()
    for fault in sorted(found.faults, key=lambda fault: fault.position is not None):
        where = f"request {fault.request}, step {fault.step}"
        assert fault.field != "a draft logit", (
            f"{where}: draft logits differ ({fault.ours}, {fault.theirs}) "
            f"at position {fault.position}"
        )
        raise AssertionError(f"{where}: {fault.field} is not the reference's")
    return found


def assert_output_is_the_targets(run, reference, dtype="float32"):
    _assert_no_fault(run, [], reference, Limits(0, 0), dtype)


def _assert_prompt_logprobs(run, reference, dtype):
    asking = [request for request in run.requests if "prompt_logprobs" in request.sampling]
    for request, logprobs in zip(asking, run.prompt_logprobs, strict=True):
        logits, _ = reference.run_target(request.prompt[:-1])
        expected = logits.log_softmax(-1)[range(len(logits)), request.prompt[1:]]
        error = (torch.tensor(logprobs) - expected).abs().max()
        assert error <= TOLERANCE[dtype], f"prompt logprobs differ by {error}"


def assert_exact(run, reference, setup):
    """Returns how often each accepted count occurred."""
    drafts = [draft for own in drafts_by_request(run, with_empty=True) for draft in own]
    limits = Limits(setup.max_len, setup.k, setup.window, setup.span)
    found = _assert_no_fault(run, [draft.row for draft in drafts], reference, limits, setup.dtype)
    assert found.compared_drafts or max(map(len, run.outputs)) == 1, "no draft was compared"
    _assert_prompt_logprobs(run, reference, setup.dtype)
    accepted_counts = Counter()
    for draft in drafts:
        row, request = draft.row, run.requests[draft.row.request]
        following = (request.prompt + run.outputs[row.request])[row.known :][: draft.offered]
        if request.unconstrained_greedy and len(following) == draft.offered > 0:
            agreed = np.cumprod(np.equal(proposed(row)[: draft.offered], following)).sum()
            assert draft.accepted == agreed, f"{row}: accepted {draft.accepted}, not {agreed}"
            accepted_counts[draft.accepted] += 1
    for steps in run.ranks[1:]:
        for own, first in zip(steps, run.steps, strict=True):
            for name in ("target_collectives", "draft_collectives"):
                assert own[name] == first[name], f"ranks disagree on {name}"
            for name in ("sampled", "drafts"):
                assert np.array_equal(own[name], first[name]), f"ranks disagree on {name}"
    return accepted_counts
