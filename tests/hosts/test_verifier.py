"""The verifier with no engine, against vLLM's plain sampler on the CPU, one token at a time."""

import random
from dataclasses import dataclass

import numpy as np
import pytest
import torch
import torch_npu
from vllm.sampling_params import SamplingParams
from vllm.v1.core.sched.output import GrammarOutput
from vllm.v1.sample.logits_processor import BatchUpdate, LogitsProcessors, builtin
from vllm.v1.sample.metadata import SamplingMetadata
from vllm.v1.sample.ops.topk_topp_sampler import apply_top_k_top_p_pytorch
from vllm.v1.sample.sampler import Sampler
from vllm.v1.worker.gpu_input_batch import CachedRequestState

from ascend_spec import ops
from ascend_spec.hosts.v1.verifier.cdf import invert_cdf
from ascend_spec.hosts.v1.verifier.draw import Draw, uniforms
from ascend_spec.hosts.v1.verifier.grammar import Bitmasks
from ascend_spec.hosts.v1.verifier.refusals import check_request
from ascend_spec.hosts.v1.verifier.requests import Tracker
from ascend_spec.hosts.v1.verifier.verify import Verifier
from ascend_spec.ops.hard_rows import packed
from ascend_spec_graph.cost import counting_cost

VOCAB, K, CPU = 11, 3, torch.device("cpu")
MODES = ["raw_logprobs", "raw_logits", "processed_logprobs", "processed_logits"]


on_both_paths = pytest.mark.parametrize("has_kernel", [True, False], ids=["kernel", "torch"])


def hosts_op(logits, k, p):
    return torch_npu.npu_top_k_top_p(logits, k=k, p=p)


def build(mode="raw_logprobs", asynchronous=True, rows_at_once=9999, has_kernel=True, vocab=VOCAB):
    ops.load()
    draw = Draw(np.random.default_rng(0), None if has_kernel else hosts_op)
    return Verifier(Tracker(vocab, K, asynchronous), draw, mode, None, rows_at_once)


def request_for(name, prompt, bad_words=None, **settings):
    params = SamplingParams(**{"temperature": 0, "max_tokens": 99, **settings})
    params._bad_words_token_ids = bad_words
    return CachedRequestState(str(name), prompt, [], params, None, ([],), 0, [])


def model(tokens):
    """Logits that depend on every token so far."""
    rng = np.random.default_rng([token + 1 for token in tokens])
    return torch.tensor(2 * rng.standard_normal(VOCAB), dtype=torch.float32)


def plain_logits(request, output):
    """What vLLM's sampler draws from, for the request alone and with no speculation."""
    params, prompt = request.sampling_params, request.prompt_token_ids
    processors = [
        kind(None, CPU, False)
        for kind in (builtin.MinTokensLogitsProcessor, builtin.LogitBiasLogitsProcessor)
    ]
    for processor in processors:
        processor.update_state(BatchUpdate(1, [], [(0, params, prompt, output)], []))
    allowed = params.allowed_token_ids or range(VOCAB)
    settings = SamplingMetadata(
        *(None, True, False, None, None, {}, None),
        no_penalties=False,
        prompt_token_ids=torch.tensor([prompt]),
        frequency_penalties=torch.tensor([params.frequency_penalty]),
        presence_penalties=torch.tensor([params.presence_penalty]),
        repetition_penalties=torch.tensor([params.repetition_penalty]),
        output_token_ids=[output],
        allowed_token_ids_mask=torch.tensor([[token not in allowed for token in range(VOCAB)]]),
        bad_words_token_ids={0: params.bad_words_token_ids or []},
        logitsprocs=LogitsProcessors(processors),
    )
    logits = Sampler().apply_logits_processors(model(prompt + output)[None], settings, False)
    if not params.temperature:
        return logits[0]
    logits /= params.temperature
    chances = logits.softmax(-1)
    logits[chances < params.min_p * chances.max()] = -torch.inf
    top_k, top_p = torch.tensor([params.top_k or VOCAB]), torch.tensor([params.top_p])
    return apply_top_k_top_p_pytorch(logits, top_k, top_p)[0]


def plain_answer(request, length):
    """The tokens, and the processed logits behind each."""
    params, output, seen = request.sampling_params, [], []
    for position in range(request.num_prompt_tokens, request.num_prompt_tokens + length):
        seen.append(logits := plain_logits(request, output))
        if params.temperature:
            seed = np.array([params.seed % 2**64], dtype=np.uint64)
            (place,) = uniforms(seed, np.array([position]))
            output.append(int((logits.double().softmax(-1).cumsum(-1) < place).sum()))
        else:
            output.append(int(logits.argmax()))
    return output, seen


def random_request(name, rng):
    def tokens(count):
        return rng.sample(range(VOCAB), count)

    choices = {
        "temperature": rng.choice([0.5, 1.0, 1.7]),
        "top_k": rng.randint(1, 6),
        "top_p": rng.choice([0.6, 0.9]),
        "min_p": rng.choice([0.05, 0.4]),
        "repetition_penalty": rng.choice([0.7, 1.6]),
        "frequency_penalty": rng.choice([-0.3, 0.9]),
        "presence_penalty": rng.choice([-1.0, 1.5]),
        "allowed_token_ids": tokens(8),
        "logit_bias": {token: rng.uniform(-3, 3) for token in tokens(3)},
        "min_tokens": rng.randint(1, 9),
        **rng.choice([{"logprobs": rng.choice([-1, 0, 3])}, {"logprob_token_ids": tokens(2)}]),
    }
    settings = {key: value for key, value in choices.items() if rng.random() < 0.4}
    settings |= {"seed": rng.randrange(-(2**63), 2**63), "stop_token_ids": tokens(2)}
    prompt = rng.choices(range(VOCAB), k=rng.randint(1, 6))
    request = request_for(name, prompt, **settings)
    if rng.random() < 0.4:  # words that would otherwise be said
        free, _ = plain_answer(request, 12)
        ends = rng.sample(range(6, 13), 2)
        request = request_for(
            name, prompt, [free[e - rng.randint(1, 6) : e] for e in ends], **settings
        )
    return request


@dataclass
class Running:
    request: CachedRequestState
    answer: list
    processed: list
    done: int = 0

    @property
    def tokens(self):
        return self.request.prompt_token_ids + self.answer[: self.done]

    def propose(self, rng):
        """Mostly right. Any may be wrong or absent."""
        right = self.answer[self.done :][: rng.choice([0, 1, 2, K, K, K])]
        return [token if rng.random() < 0.8 else rng.randrange(-1, VOCAB) for token in right]

    def rejoin(self):
        """The scheduler sends all its tokens again."""
        self.request.output_token_ids = self.answer[: self.done]

    def check_logprobs(self, mode, at, ids, values, rank):
        params, token = self.request.sampling_params, self.answer[at]
        raw = model(self.request.prompt_token_ids + self.answer[:at])
        scores = raw if mode.startswith("raw") else self.processed[at]
        scores = scores.log_softmax(-1) if mode.endswith("logprobs") else scores
        count = VOCAB if params.logprobs == -1 else params.num_logprobs
        wanted = [token, *(params.logprob_token_ids or scores.topk(count).indices.tolist())]
        assert (ids[0], rank) == (token, (scores >= scores[token]).sum())
        torch.testing.assert_close(values[: 1 + count], scores[wanted], atol=1e-4, rtol=1e-4)
        torch.testing.assert_close(scores[ids[: 1 + count].long()], scores[wanted])


def verify(verifier, requests, prefixes, drafts):
    rows = [
        model(prefix + own[:depth])
        for prefix, own in zip(prefixes, drafts, strict=True)
        for depth in range(len(own) + 1)
    ]
    ids = torch.tensor([token for own in drafts for token in own], dtype=torch.int32).to("npu")
    known, counts = (np.array([len(own) for own in lists]) for lists in (prefixes, drafts))
    return verifier(torch.stack(rows).to("npu"), requests, known, counts, ids)


@pytest.mark.parametrize(
    ("mode", "rows_at_once"), [*zip(MODES * 2, [999] * 4 + [K + 1, 7] * 2, strict=True)]
)
@on_both_paths
def test_each_request_gets_the_tokens_and_logprobs_of_plain_decoding(
    mode, rows_at_once, has_kernel
):
    """While the batch is shuffled, and requests join, sit out, are reset and are mid-prompt."""
    rng, asynchronous = random.Random(mode), mode != "raw_logits"
    verifier, length, gains = build(mode, asynchronous, rows_at_once, has_kernel), 14, set()
    requests = [random_request(name, rng) for name in range(20)]
    waiting = [Running(request, *plain_answer(request, length + K + 1)) for request in requests]
    while waiting := [own for own in waiting if own.done < length]:
        batch = rng.sample(waiting[:7], min(len(waiting), rng.choice([1, 6, 7, 7, 7])))
        sampled = [own.request if rng.random() < 0.95 else None for own in batch]
        drafts = [
            own.propose(rng) if live else [] for own, live in zip(batch, sampled, strict=True)
        ]
        result = verify(verifier, sampled, [own.tokens for own in batch], drafts)
        grid, entries = result.sampled_token_ids.tolist(), result.logprobs_tensors
        entries = entries and [entry.cpu() for entry in entries[:3]]
        for own in waiting:
            if not any(own.request is request for request in sampled):
                own.rejoin()
        for row, own in enumerate(batch):
            if sampled[row] is None:
                continue
            ahead = own.answer[own.done :]
            gain = 1 + int(np.cumprod(np.equal(drafts[row], ahead[: len(drafts[row])])).sum())
            assert grid[row] == ahead[:gain] + [-1] * (max(map(len, drafts)) + 1 - gain)
            for depth in range(gain if own.request.sampling_params.num_logprobs is not None else 0):
                cell = row * len(grid[row]) + depth
                own.check_logprobs(mode, own.done + depth, *(entry[cell] for entry in entries))
            gains.add(gain)
            if rng.random() < 0.05:  # a reset throws the step's tokens away
                own.rejoin()
                continue
            own.done += gain
            own.request.output_token_ids += [-1] * (K + 1) if asynchronous else ahead[:gain]
    assert gains == set(range(1, K + 2))


def test_a_name_that_is_used_again_starts_afresh():
    verifier = build()
    for allowed in ([3], [5]):
        request = request_for("same", [1], allowed_token_ids=allowed)
        assert verify(verifier, [request], [[1]], [[]]).sampled_token_ids.tolist() == [allowed]


@pytest.mark.parametrize(
    "settings",
    [
        {"allowed_token_ids": [3], "bad_words": [[3]]},
        {"allowed_token_ids": [3], "bad_words": [[3]], "temperature": 1.0, "top_p": 0.5},
        {"min_tokens": 5, "stop_token_ids": [-4, VOCAB, 2**40]},
        {"bad_words": [[VOCAB], []]},
        {"repetition_penalty": 2e-38, "temperature": 0.01},
        {"temperature": 1.0, "top_k": 2**40, "seed": 2**63},
    ],
)
@on_both_paths
def test_a_senseless_request_gets_some_token_and_leaves_its_neighbour_alone(settings, has_kernel):
    prompt = list(range(VOCAB))
    requests = [request_for(0, prompt, **settings), request_for(1, prompt)]
    result = verify(build(has_kernel=has_kernel), requests, [prompt] * 2, [[], []])
    (odd,), (plain,) = result.sampled_token_ids.tolist()
    assert 0 <= odd < VOCAB
    assert plain == model(prompt).argmax()


def test_uniforms_are_uniform_and_unrelated_along_positions_and_across_seeds():
    """The children of a request with `n` above 1 have consecutive seeds."""
    seeds, positions = np.mgrid[:200, :200]
    values = uniforms(seeds.astype(np.uint64), positions)
    size = values.size
    assert np.abs(np.sort(values.ravel()) - np.arange(size) / size).max() < 1.95 / size**0.5
    for shift in [(0, 1), (1, 0), (1, 1), (1, -1)]:
        other = np.roll(values, shift, axis=(0, 1))
        assert abs(np.corrcoef(values.ravel(), other.ravel())[0, 1]) < 3.3 / size**0.5


def test_requests_with_no_seed_draw_apart_and_engines_with_one_seed_alike():
    requests = [request_for(name, [1], temperature=9.0) for name in range(40)]
    first, second = (
        verify(build(), requests, [[1]] * 40, [[]] * 40).sampled_token_ids.view(-1).tolist()
        for _ in range(2)
    )
    assert first == second
    assert len(set(first)) > VOCAB // 2


def test_a_large_vocabulary_keeps_its_tail_and_never_yields_a_token_that_is_ruled_out():
    """Each token of the tail is too light to change a float32 sum that the head has filled."""
    logits = torch.full((150_000,), 2e-8).log()
    logits[1], logits[::2], logits[-1] = 0, -torch.inf, -torch.inf
    places = torch.tensor([[2**-24], [0.998], [0.9993], [1 - 2**-24]])
    tokens = invert_cdf(logits.expand(4, -1).to("npu"), places.to("npu")).tolist()
    assert tokens[:2] == [1, 1]
    assert 70_000 < tokens[2] < 90_000 < 149_900 < tokens[3]
    assert logits[tokens].isfinite().all()


@pytest.mark.parametrize("vocab", [11, 257, 1024, 151_936, 152_064])
def test_the_search_by_blocks_equals_one_scan_of_the_row(vocab):
    """In peaked rows, flat ones, and those with most tokens ruled out."""
    generator = torch.Generator().manual_seed(vocab)
    logits = torch.randn(24, vocab, generator=generator) * torch.arange(24)[:, None] / 3
    logits[::2, 1:][torch.rand(12, vocab - 1, generator=generator) < 0.99] = -torch.inf
    places = torch.rand(24, 1, generator=generator)
    places[:4, 0] = torch.tensor([2**-24, 2**-24, 1 - 2**-24, 1 - 2**-24])
    cdf = (logits.softmax(-1) * 2**30).long().cumsum(-1)
    wanted = torch.searchsorted(cdf, (cdf[:, -1:] * places).long())
    assert invert_cdf(logits.to("npu"), places.to("npu")).tolist() == wanted.view(-1).tolist()


LARGE = 152_064


def large_step(has_kernel, reqs, **settings):
    """The tokens, and the most bytes that the verifier held beside the logits."""
    requests = [request_for(i, list(range(200)), [[3]], seed=i, **settings) for i in range(reqs)]
    requests[0] = request_for(0, [1])
    ranks = torch.randperm(LARGE, generator=torch.Generator().manual_seed(0))
    logits = (15 - 2 * ranks.log1p()).bfloat16().repeat(reqs * (K + 1), 1).npu()
    drafts = torch.full((reqs * K,), int(ranks.argmin()), dtype=torch.int32).npu()
    verifier = build(has_kernel=has_kernel, vocab=LARGE)
    torch.npu.synchronize()
    torch.npu.reset_peak_memory_stats()
    before = torch.npu.memory_allocated()
    result = verifier(logits, requests, np.full(reqs, 200), np.full(reqs, K), drafts)
    return result.sampled_token_ids.tolist(), torch.npu.max_memory_allocated() - before


PENALTIES = {"repetition_penalty": 1.1, "presence_penalty": 0.5, "logit_bias": {9: 2}}


@pytest.mark.emulated
def test_both_paths_draw_alike_from_a_large_vocabulary_and_neither_is_refused_as_slow():
    settings = {"temperature": 1.0, "top_p": 0.9, "min_tokens": 9, "stop_token_ids": [2]}
    kernel, in_torch = (large_step(own, 3, **settings, **PENALTIES)[0] for own in (True, False))
    assert kernel == in_torch


@pytest.mark.emulated
@pytest.mark.parametrize(("settings", "most_mib"), [({}, 0.1), (PENALTIES, 19.5)])
def test_the_memory_for_eight_requests(settings, most_mib):
    assert large_step(True, 8, temperature=0.7, **settings)[1] < most_mib * 2**20


@pytest.mark.emulated
@pytest.mark.parametrize(
    "call",
    [
        "x.int().cumsum(1, dtype=torch.int32)",
        "torch.searchsorted(x, x[:, :1].contiguous())",
        "x.view(-1).scatter_add_(0, x[0, :2].long(), x[1, :2].clone())",
        "x.sort()",
        "torch.ops.npu.npu_top_k_top_p(x, k=x[:, 0].int() + x.shape[1])",
    ],
)
def test_the_emulator_refuses_a_slow_path_to_the_plugin_alone(call):
    def run(module):
        eval(call, {"__name__": module, "torch": torch, "x": torch.zeros(9, LARGE).npu()})
        torch.npu.synchronize()

    run("vllm.anything")
    with pytest.raises(RuntimeError, match="too slow on a card"):
        run("ascend_spec.hosts.anything")


@pytest.mark.parametrize(
    ("mode", "rows_at_once"), [("raw_logits", 99), ("processed_logits", K + 1)]
)
def test_a_grammar_masks_its_own_rows_and_shows_in_their_logprobs(mode, rows_at_once):
    """The scheduler lists the grammars in another order than the batch has, and one more."""
    settings = {"a": {"logprobs": -1}, "b": {}, "c": {"temperature": 1.0}}
    requests = [request_for(name, [1], **own) for name, own in settings.items()]
    drafts = {"a": [5, 6], "b": [0], "c": [2], "gone": [9]}
    only = np.eye(VOCAB, dtype=bool)[[2, 3, 9, 9, 5, 6, 7]]
    logits = torch.arange(VOCAB, 0.0, -1).repeat(7, 1).npu()
    masks = Bitmasks.of(GrammarOutput(["c", "gone", "a"], packed(only)), "abc", drafts, logits)
    ids, counts = torch.tensor([5, 6, 0, 2], dtype=torch.int32).npu(), np.array([2, 1, 1])
    result = build(mode, False, rows_at_once)(logits, requests, np.ones(3, int), counts, ids, masks)
    assert result.sampled_token_ids.tolist() == [[5, 6, 7], [0, 0, -1], [2, 3, -1]]
    assert result.logprobs_tensors.logprobs.cpu()[:3, 1:].isfinite().sum(-1).tolist() == [1] * 3


@on_both_paths
@pytest.mark.parametrize("cut", [{"top_k": 3}, {"top_p": 0.5}])
def test_a_greedy_row_beside_a_sampled_one_keeps_its_first_tie(cut, has_kernel):
    requests = [request_for(0, [1]), None, request_for(2, [1], temperature=1.0, **cut)]
    logits = torch.arange(VOCAB, 0.0, -1).repeat(3, 1) / 9
    logits[0, [4, 7]] = 2
    verifier = build(has_kernel=has_kernel)
    result = verifier(logits.to("npu"), requests, np.ones(3, int), np.zeros(3, int), None)
    assert result.sampled_token_ids[0].item() == 4


def test_a_token_that_only_the_tokenizer_has_cannot_be_allowed():
    with pytest.raises(ValueError, match="allowed_token_ids holds 11, but the model has 11"):
        check_request(SamplingParams(allowed_token_ids=[3, VOCAB]), VOCAB)


def test_ops_do_not_grow_with_the_batch_or_its_history_and_memory_is_given_back():
    def cost_of_second_step(count, length):
        settings = {"temperature": 1.0, "seed": 1, "repetition_penalty": 1.2, "logit_bias": {2: 1}}
        requests = [request_for(i, [1] * length, [[1, 2]], **settings) for i in range(count)]
        for request in requests:
            request.output_token_ids = [1] * length
        verifier, before = build(), torch.npu.memory_allocated()
        for known in (2 * length, 2 * length + 1):
            logits = torch.zeros(count * (K + 1), VOCAB, device="npu")
            absent = torch.full((count * K,), -1, dtype=torch.int32, device="npu")
            torch.npu.synchronize()
            with counting_cost() as cost:
                verifier(logits, requests, np.full(count, known), np.full(count, K), absent)
        del logits, absent
        verify(verifier, [None], [[1]], [[]])
        assert torch.npu.memory_allocated() == before
        return len(cost.ops), cost.waits

    assert cost_of_second_step(256, 4000) == cost_of_second_step(8, 4)
