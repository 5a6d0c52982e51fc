"""Holds a recorded run to transformers and to the dense reference."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import torch

# The largest difference in a logit that rounding explains. Logits here have a spread of about 1.
TOLERANCE = {"float32": 1e-4, "float16": 0.03, "bfloat16": 0.25}


@dataclass
class Draft:
    """One request's drafts in one step."""

    step: int
    known: int  # generated tokens that it follows
    ids: list
    logits: np.ndarray
    gained: int  # tokens that its step gave
    verified: bool  # its step had draft slots
    offered: int = 0  # how many of them the next step verified
    accepted: int = 0


def offered_ids(step, row):
    """Async scheduling offers -1 in place of the drafts of a request that sat out a step."""
    if not step["offered"][row]:
        return []
    start = sum(step["offered"][:row])
    return [int(x) for x in step["offered_ids"][start : start + step["offered"][row]] if x >= 0]


def drafts_by_request(run):
    """Rebuilt from the sampler's tokens alone, with none of the drafter's own bookkeeping."""
    generated = [[] for _ in run.requests]
    drafts = [[] for _ in run.requests]
    for number, step in enumerate(run.steps):
        for row, name in enumerate(step["requests"]):
            if step["mid_prompt"][row]:
                continue
            index = int(name.split("-")[0])
            sampled = [int(token) for token in step["sampled"][row] if token >= 0]
            if offered := offered_ids(step, row):
                assert drafts[index], "a phantom draft was accepted, or at least verified"
                assert offered == drafts[index][-1].ids[: len(offered)], (
                    "other drafts were verified"
                )
                drafts[index][-1].offered = len(offered)
                drafts[index][-1].accepted = len(sampled) - 1
            generated[index] += sampled
            logits = None if step["logits"] is None else step["logits"][row]
            ids = step["drafts"][row].astype(int).tolist()
            known, verified = len(generated[index]), step["offered"][row] > 0
            drafts[index].append(Draft(number, known, ids, logits, len(sampled), verified))
    for output, tokens in zip(run.outputs, generated, strict=True):
        assert tokens[: len(output)] == output, "the output is not what the sampler gave"
    return [
        [draft for draft in own if draft.known < len(output)]
        for own, output in zip(drafts, run.outputs, strict=True)
    ]


def _assert_top(logits, chosen, dtype, what):
    """Exact in float32. Otherwise a near-tie may go either way."""
    margin = logits.max(-1).values - logits.gather(-1, torch.tensor(chosen)[:, None])[:, 0]
    allowed = 0 if dtype == "float32" else TOLERANCE[dtype]
    assert margin.max() <= allowed, f"{what} {int(margin.argmax())} is not the reference's"


def assert_output_is_the_targets(run, reference, dtype="float32"):
    for index, (request, output) in enumerate(zip(run.requests, run.outputs, strict=True)):
        if request.unconstrained_greedy:
            logits, _ = reference.run_target(request.prompt + output[:-1])
            first = len(request.prompt) - 1
            _assert_top(logits[first:], output, dtype, f"request {index}: output token")


def _assert_prompt_logprobs(run, reference, dtype):
    asking = [request for request in run.requests if "prompt_logprobs" in request.sampling]
    for request, logprobs in zip(asking, run.prompt_logprobs, strict=True):
        logits, _ = reference.run_target(request.prompt[:-1])
        expected = logits.log_softmax(-1)[range(len(logits)), request.prompt[1:]]
        error = (torch.tensor(logprobs) - expected).abs().max()
        assert error <= TOLERANCE[dtype], f"prompt logprobs differ by {error}"


def _first_keys(draft, tokens, setup):
    """The window is the fewest whole blocks that hold the last tokens known before the step."""
    if setup.window is None:
        return ()
    before = len(tokens) - draft.gained
    first = max(
        edge for edge in range(0, before, setup.span) if not edge or before - edge >= setup.window
    )
    return [first if draft.verified else 0] + [first] * (setup.k - 1)


def _assert_draft(draft, tokens, states, reference, setup, where):
    dtype = setup.dtype
    count = min(len(draft.ids), setup.max_len - len(tokens) + 2)  # later ones lie past the limit
    ids = draft.ids[:count]
    _, logits = reference.draft(tokens, states, count, ids, _first_keys(draft, tokens, setup))
    errors = np.abs(draft.logits[:count] - logits.numpy()).max(-1)
    for position, error in enumerate(errors):
        assert error <= TOLERANCE[dtype] * max(1, logits.std()), (
            f"{where}: draft logits differ by {error} at position {position}"
        )
    in_draft_vocab = [reference.target_ids.tolist().index(token) for token in ids]
    _assert_top(logits, in_draft_vocab, dtype, f"{where}: draft id")


def assert_exact(run, reference, setup):
    """Returns how often each accepted count occurred."""
    dtype = setup.dtype
    assert_output_is_the_targets(run, reference, dtype)
    _assert_prompt_logprobs(run, reference, dtype)
    accepted_counts = Counter()
    for index, drafts in enumerate(drafts_by_request(run)):
        request, output = run.requests[index], run.outputs[index]
        _, states = reference.run_target(request.prompt + output[:-1])
        for draft in drafts:
            where = f"request {index}, step {draft.step}"
            tokens = request.prompt + output[: draft.known]
            _assert_draft(draft, tokens, states, reference, setup, where)
            following = output[draft.known : draft.known + draft.offered]
            if request.unconstrained_greedy and len(following) == draft.offered > 0:
                agreed = np.cumprod(np.equal(draft.ids[: draft.offered], following)).sum()
                assert draft.accepted == agreed, f"{where}: accepted {draft.accepted}, not {agreed}"
                accepted_counts[draft.accepted] += 1
    for steps in run.ranks[1:]:
        for own, first in zip(steps, run.steps, strict=True):
            for name in ("target_collectives", "draft_collectives"):
                assert own[name] == first[name], f"ranks disagree on {name}"
            for name in ("sampled", "drafts"):
                assert np.array_equal(own[name], first[name]), f"ranks disagree on {name}"
    return accepted_counts
