"""Cases that are held to the same engine without speculation. Each takes (bench, plain)."""

import functools
import json
from dataclasses import replace

import pytest
import torch

from ascend_spec.reference.tiny_models import END_THINK, EOS, THINK, VOCAB
from tests.harness.engine import Request
from tests.harness.workloads import SCHEMA, preemption, prompt

GRAMMARS = [{"json": SCHEMA}, {"regex": "[a-m]{2,5}-[0-9]{3}"}, {"choice": ["yes", "no", "maybe"]}]
TAG = {"type": "structural_tag", "format": {"type": "const_string", "value": "<ok>"}}


def _constrained(tokens, grammar, max_tokens=24):
    sampling = {"structured_outputs": grammar, "ignore_eos": False, "logprobs": 2}
    return Request(tokens, max_tokens, sampling=sampling)


def _possible(top):
    """A mask leaves the order of the tokens that it rules out open."""
    return {token: logprob for token, logprob in top.items() if logprob > -1e4}


def assert_same(run, expected):
    assert run.outputs == expected.outputs, "the output is not that of plain decoding"
    assert run.finish_reasons == expected.finish_reasons, "the finish reasons differ"
    for own, wanted in zip(run.logprobs, expected.logprobs, strict=True):
        for top, wanted_top in zip(own, wanted, strict=True):
            assert _possible(top) == pytest.approx(_possible(wanted_top), abs=1e-3)


def _run(bench, requests, drafts=None):
    """`drafts` has, for each request, the output that a scripted drafter should propose."""
    if bench.setup.is_decode_node:
        requests = [replace(request, load="async") for request in requests]
    if drafts is None:
        return bench.generate(requests)
    scripts = [request.prompt + own for request, own in zip(requests, drafts, strict=True)]
    with bench.sabotaged("script_drafts", scripts):
        return bench.generate(requests)


def _longest_step(run):
    return max(int((step["sampled"] >= 0).sum(axis=1).max()) for step in run.steps)


def _answering():
    """Reasoning is over in the prompt, so the grammar holds from the first token."""
    return [_constrained([*prompt(9, i), END_THINK], g) for i in range(2) for g in GRAMMARS]


def grammars(bench, plain):
    """Beside a free request. First the real drafts, then ones that run on past the end."""
    requests = [*_answering()[:5], Request(prompt(9), sampling={"logprobs": 2})]
    expected = plain.generate(requests)
    assert expected.finish_reasons.count("stop") >= 3
    assert_same(_run(bench, requests), expected)
    run = _run(bench, requests, [[*output, 5, 6, 7] for output in expected.outputs])
    assert_same(run, expected)
    assert _longest_step(run) == bench.setup.k + 1


def ignored_end(bench, plain):
    requests = _answering()
    expected = plain.generate(requests)
    ignoring = [replace(r, sampling=r.sampling | {"ignore_eos": True}) for r in requests]
    assert_same(_run(bench, ignoring, [[*out, 5, 6, 7] for out in expected.outputs]), expected)


@functools.cache
def _thinking(target):
    """Prompts whose reasoning ends at output token 1, 2, 3, 4 and 5: every place in a window."""
    draws = torch.randint(THINK, (3000, 2), generator=torch.Generator().manual_seed(0))
    prompts = torch.cat([torch.full((len(draws), 1), THINK), draws], dim=1)
    outputs = target.generate(prompts, max_new_tokens=6, do_sample=False, pad_token_id=EOS)[:, 3:]
    first_special = (outputs >= THINK).int().argmax(dim=1)
    found = [(first_special == at) & (outputs[:, at] == END_THINK) for at in range(1, 6)]
    return [prompts[rows][0].tolist() for rows in found]


def reasoning(bench, plain):
    """Drafts cross the end of reasoning: as the free model goes on, then as the grammar does."""
    prompts = _thinking(plain.reference.target)
    tag = [{"structural_tag": json.dumps(TAG)}] if bench.setup.grammars == "xgrammar" else []
    choices = GRAMMARS + tag
    requests = [_constrained(own, choices[i % len(choices)]) for i, own in enumerate(prompts)]
    expected = plain.generate(requests)
    free = plain.generate([Request(own, 12) for own in prompts])
    assert all(a[:9] != b[:9] for a, b in zip(expected.outputs, free.outputs, strict=True))
    for drafts in (free.outputs, expected.outputs):
        assert_same(_run(bench, requests, drafts), expected)


def grammar_at_the_limit(bench, plain):
    """Async scheduling pauses a lone request there, and then never sees its drafts."""
    for room in range(4, 8):
        tokens = [*prompt(bench.setup.max_len - room - 1), END_THINK]
        requests = [_constrained(tokens, {"regex": "[a-m]{40}"})]
        expected = plain.generate(requests)
        first_window_wrong = [0, 0, *expected.outputs[0][2:]]
        assert_same(_run(bench, requests, [first_window_wrong]), expected)


def sampler_settings(bench, plain):
    """Each of these reads the tokens so far, which include the drafts before a row."""
    tokens = prompt(12)
    free = plain.generate([Request(tokens, 24)]).outputs[0]
    settings = [
        {"frequency_penalty": -2.0},
        {"presence_penalty": -2.0, "repetition_penalty": 0.5},
        {"frequency_penalty": 2.0, "allowed_token_ids": free[:3]},
        {"stop_token_ids": [free[6]]},
        {"stop_token_ids": [free[2]], "min_tokens": 7},
        {"allowed_token_ids": sorted(free[:9])},
    ]
    requests = [Request(tokens, 24, sampling=own | {"logprobs": 2}) for own in settings]
    expected = plain.generate(requests)
    assert_same(_run(bench, requests, expected.outputs), expected)


def lone_settings(bench, plain):
    """Alone and with no logprobs, so that no other setting widens or copies the logits."""
    tokens = prompt(12)
    free = plain.generate([Request(tokens, 12)]).outputs[0]
    for setting in (
        {"frequency_penalty": -2.0},
        {"allowed_token_ids": free[:3]},
        {"bad_words": [chr(ord("!") + token) for token in free[2:6] if token < THINK]},
        {"stop_token_ids": [free[2]], "min_tokens": 7},
    ):
        requests = [Request(tokens, 12, sampling=setting)]
        assert_same(_run(bench, requests, [free]), plain.generate(requests))


def minimum_length(bench, plain):
    """A stop token comes just before and just at `min_tokens`, at every place in a window."""
    tokens = prompt(12)
    free = plain.generate([Request(tokens, 16)]).outputs[0]
    places = [at for at in range(1, 12) if free[at] not in free[:at]]
    assert {at % (bench.setup.k + 1) for at in places} == set(range(bench.setup.k + 1))
    requests = [
        Request(tokens, 16, sampling={"stop_token_ids": [free[at]], "min_tokens": at + early})
        for at in places
        for early in (0, 1)
    ]
    expected = plain.generate(requests)
    partly_wrong = [(token + (at % 3 == 2)) % THINK for at, token in enumerate(free)]
    for drafts in (free, partly_wrong):
        assert_same(_run(bench, requests, [drafts] * len(requests)), expected)


def cache_reset(bench, plain):
    """Preempts every request, with a step in flight under async scheduling."""
    settings = [{}, {"frequency_penalty": -2.0}, {"presence_penalty": 2.0, "logit_bias": {7: 9}}]
    requests = [Request(prompt(9 + i), 24, sampling=own) for i, own in enumerate(settings)]
    assert_same(bench.generate(requests, reset_at=4), plain.generate(requests))


def preempted_history(bench, plain):
    """A request that runs out of blocks is computed again, and its penalties count as before."""
    sampling = {"frequency_penalty": 0.6, "repetition_penalty": 1.3}
    requests = [replace(request, sampling=sampling) for request in preemption(bench.setup)]
    run = bench.generate(requests)
    assert any(step["preempted"] for step in run.steps)
    assert_same(run, plain.generate(requests))


def bias_and_min_p(bench, plain):
    """At a `min_p` of 1, only the likeliest token is left to draw."""
    tokens = prompt(12)
    free = plain.generate([Request(tokens, 16)]).outputs[0]
    settings = [
        {"logit_bias": {free[2]: -100, free[9]: 1.5}},
        {"logit_bias": {free[5]: 4}, "repetition_penalty": 1.5},
        {"temperature": 1.5, "min_p": 1.0},
    ]
    requests = [Request(tokens, 16, sampling=own | {"logprobs": 1}) for own in settings]
    expected = plain.generate(requests)
    assert [output == free for output in expected.outputs] == [False, False, True]
    run = _run(bench, requests, expected.outputs)
    assert_same(run, expected)
    assert _longest_step(run) == bench.setup.k + 1


def _logits(bench, request, output):
    return bench.reference.run_target(request.prompt + output[:-1])[0][-len(output) :]


def masks_stay_with_their_requests(bench, plain):
    """As rows are condensed and swapped. Plain decoding leaks them too, so it is no reference."""
    settings = [{"allowed_token_ids": prompt(5, i)} if i % 3 == 0 else {} for i in range(15)]
    requests = [
        Request(prompt(4 + i), 3 + 7 * i % 11, arrives_at=i // 2, sampling=own)
        for i, own in enumerate(settings)
    ]
    for request, output in zip(requests, _run(bench, requests).outputs, strict=True):
        allowed = torch.tensor(request.sampling.get("allowed_token_ids", range(VOCAB)))
        best = allowed[_logits(bench, request, output)[:, allowed].argmax(dim=-1)]
        assert output == best.tolist(), "the output is not that of the request alone"


def named_logprobs(bench, plain):
    """The second is what /generative_scoring sends. It joins requests that are decoding."""
    scoring = {"temperature": 1.0, "logprobs": 3, "logprob_token_ids": [9, 4, 200]}
    requests = [
        Request(prompt(9), 12, sampling={"logprobs": 2}),
        Request(prompt(7), 1, arrives_at=2, sampling=scoring),
        Request(prompt(8), 9, arrives_at=1, sampling={"logprob_token_ids": [5]}),
    ]
    run = _run(bench, requests)
    for request, output, logprobs in zip(requests, run.outputs, run.logprobs, strict=True):
        expected = _logits(bench, request, output).log_softmax(dim=-1)
        for token, found, row in zip(output, logprobs, expected, strict=True):
            ids = request.sampling.get("logprob_token_ids") or row.topk(2).indices.tolist()
            assert found == pytest.approx({i: row[i].item() for i in (token, *ids)}, abs=1e-3)


def seeds(bench, plain):
    """The answer is the same alone, beside others, in chunks, after a reset and with any drafts."""
    settings = [{}, {"top_k": 4, "top_p": 0.9}, {"min_p": 0.3, "frequency_penalty": 0.5}]
    requests = [
        Request(prompt(9), 10, sampling=own | {"temperature": 1.0, "seed": seed})
        for seed, own in enumerate(settings)
    ]
    alone = [_run(bench, [request]).outputs[0] for request in requests]
    others = [Request(prompt(5), 4, sampling={"temperature": 1.0}), Request(prompt(6), 10)]
    crowd = bench.generate([*others, *(replace(r, longest_chunk=5) for r in requests)], reset_at=5)
    assert crowd.outputs[2:] == alone, "a seeded answer depends on its neighbours"
    for steps in crowd.ranks[1:]:  # the request with no seed too
        assert all(
            (a["sampled"] == b["sampled"]).all() for a, b in zip(steps, crowd.steps, strict=True)
        )
    foreseen = _run(bench, requests, alone)
    assert foreseen.outputs == alone, "a seeded answer depends on the drafts"
    assert _longest_step(foreseen) == bench.setup.k + 1


GRAMMAR_CASES = [grammars, ignored_end, reasoning]
SAMPLER_CASES = [sampler_settings, lone_settings, minimum_length]
VERIFIER_CASES = [bias_and_min_p, masks_stay_with_their_requests, named_logprobs, seeds]
ALL = [
    *GRAMMAR_CASES,
    *SAMPLER_CASES,
    *VERIFIER_CASES,
    grammar_at_the_limit,
    cache_reset,
    preempted_history,
]
