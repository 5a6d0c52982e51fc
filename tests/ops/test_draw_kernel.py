"""draw_tokens against vLLM's plain sampler on the CPU, and its counts."""

import ctypes

import numpy as np
import pytest
import torch
from vllm.v1.sample.ops.topk_topp_sampler import apply_top_k_top_p_pytorch

from ascend_spec import ops
from ascend_spec.ops import hard_rows, sampling
from ascend_spec.ops.counts import last_launches
from ascend_spec.ops.sampling import LIKELIEST, NO_MASK, Setting

VOCAB = 152_064
ROUNDING = 2e-6  # of a cumulative probability


@pytest.fixture(autouse=True)
def loaded():
    ops.load()


def run(logits, settings, is_allowed=None, keeps=True):
    bitmask = None if is_allowed is None else torch.from_numpy(hard_rows.packed(is_allowed)).npu()
    kept = torch.empty(logits.shape).npu() if keeps else None
    table = torch.tensor(settings, dtype=torch.float32).npu()
    tokens = sampling.draw(logits.npu(), table, bitmask, kept).tolist()
    return tokens, kept.cpu() if keeps else None


def random_row(rng, vocab):
    row = rng.standard_normal(vocab) * rng.choice([0, 0.01, 1, 4]) + rng.choice([0, -30, 12])
    if rng.random() < 0.3:
        row = row.round()
    if rng.random() < 0.3:
        row[1:][rng.random(vocab - 1) < rng.choice([0.5, 0.999])] = -np.inf
    return row


def random_setting(rng, vocab):
    if rng.random() < 0.1:
        return Setting(mask_row=rng.choice([0, NO_MASK]))
    choices = {
        "temperature": rng.choice([0.05, 0.6, 2.5]),
        "log_min_p": np.log(rng.choice([1e-4, 0.11, 1])),
        "top_k": rng.choice([1, 2, 50, vocab // 2, vocab - 1, vocab]),
        "top_p": rng.choice([1e-9, 0.31, 0.9, 0.999]),
        "mask_row": 0,
    }
    own = {name: value for name, value in choices.items() if rng.random() < 0.5}
    return Setting(uniform=rng.choice([2**-24, 1 - 2**-24, *rng.random(4)]), **own)


def plain_count(row, setting, top_p):
    """Of the kept tokens. Its sort is not stable, so which of several ties it keeps is chance."""
    logits = row[None].double() / setting.temperature
    logits[logits < logits.max() + setting.log_min_p] = -torch.inf
    top_k = torch.tensor([min(setting.top_k or len(row), len(row))])
    top_p = None if setting.top_p == 1 else torch.tensor([top_p], dtype=torch.float64)
    return apply_top_k_top_p_pytorch(logits, top_k, top_p)[0].isfinite().sum()


@pytest.mark.parametrize(
    ("vocab", "rows", "dtype"),
    [
        (1, 8, torch.float32),
        (11, 200, torch.float32),
        (257, 200, torch.float16),
        (4099, 60, torch.bfloat16),
        (20_001, 40, torch.float32),
        (20_480, 40, torch.bfloat16),
    ],
)
def test_it_keeps_and_draws_what_vllms_plain_sampler_does(monkeypatch, vocab, rows, dtype):
    """In flat rows, tied ones and those with most tokens ruled out. Only rounding may differ."""
    monkeypatch.setattr(ops, "vector_cores", lambda: 3)
    rng = np.random.default_rng(vocab)
    logits = torch.tensor(np.stack([random_row(rng, vocab) for _ in range(rows)])).to(dtype)
    settings = [random_setting(rng, vocab) for _ in range(rows)]
    is_allowed = (rng.random((1, vocab)) < 0.4) | (np.arange(vocab) == 0)
    tokens, kept = run(logits, settings, is_allowed)
    for row, own, token, cut in zip(logits.float(), settings, tokens, kept, strict=True):
        if own.mask_row == 0:
            row[~is_allowed[0]] = -torch.inf
        keeps = cut.isfinite()
        least, most = (plain_count(row, own, own.top_p + by) for by in (-ROUNDING, ROUNDING))
        assert least <= keeps.sum() <= most, own
        assert keeps[row.argsort(stable=True)[-keeps.sum() :]].all(), own
        assert torch.equal(cut[keeps], row[keeps])
        assert keeps[token]
        if own.uniform == LIKELIEST:
            assert token == row.argmax()
            continue
        ends = np.append(0, hard_rows.cumulative(row.numpy(), own.temperature, keeps.numpy()))
        assert ends[token] - ROUNDING <= own.uniform <= ends[token + 1] + ROUNDING, own


def test_a_row_with_no_distribution_still_gives_a_token():
    odd = (-torch.inf, torch.inf, torch.nan, 3e38)
    logits = torch.stack([torch.zeros(300).index_fill_(0, torch.tensor([7, 9]), x) for x in odd])
    logits = torch.cat([logits, torch.tensor(odd)[:, None].expand(-1, 300)])
    for setting in (Setting(), Setting(1e38, uniform=0.5), Setting(0.01, -2, 5, 0.5, 0.5)):
        assert all(0 <= token < 300 for token in run(logits, [setting] * 8)[0])


def test_rows_may_be_part_of_wider_ones():
    wide = torch.arange(40.0).view(2, 20).npu()
    assert sampling.draw(wide[:, :13], torch.tensor([Setting()] * 2).npu()).tolist() == [12, 12]


@pytest.mark.parametrize(
    ("vocab", "dtype"), [(7, torch.float32), (512, torch.float16), (VOCAB, torch.bfloat16)]
)
def test_the_start_up_test_passes(vocab, dtype):
    hard_rows.self_test(vocab, dtype)


def test_the_start_up_test_can_fail(monkeypatch):
    draw = sampling.draw
    monkeypatch.setattr(sampling, "draw", lambda x, own, mask, kept: draw(x, own, None, kept))
    with pytest.raises(RuntimeError, match=r"failed its start-up test with .*mask_row=0"):
        hard_rows.self_test(512, torch.float32)


def passes_and_scalar_share(row, setting):
    run(row[None].bfloat16(), [setting], keeps=False)
    counts = last_launches()["draw_tokens"]
    return counts["bytes"] / (2 * VOCAB), counts["scalar_accesses"] / VOCAB


@pytest.mark.emulated
@pytest.mark.parametrize(
    ("slope", "setting", "most_passes"),
    [
        (2, Setting(), 1.1),
        (2, Setting(0.7, uniform=0.5), 2.1),
        (2, Setting(0.7, top_k=50, top_p=0.9, uniform=0.5), 2.1),
        (2, Setting(top_p=0.95, uniform=0.5), 3.1),
        (0, Setting(top_p=0.9, uniform=0.5), 8),
        (0.1, Setting(top_k=100_000, top_p=0.9, uniform=0.5), 70),  # the bound for 16 bits
    ],
)
def test_a_row_is_read_few_times_and_seldom_by_the_scalar_unit(slope, setting, most_passes):
    """The weights fall as a power of the rank, as a language model's do."""
    ranks = torch.randperm(VOCAB, generator=torch.Generator().manual_seed(0))
    passes, scalar_share = passes_and_scalar_share(15 - slope * ranks.log1p(), setting)
    assert 1 <= passes <= most_passes
    assert scalar_share < 0.02


@pytest.mark.emulated
def test_a_launch_that_the_runtime_refuses_raises():
    ctypes.CDLL(str(ops.load())).ascend_spec_fail_next_launch(507015)
    with pytest.raises(RuntimeError, match="draw_tokens: the launch failed"):
        run(torch.zeros(1, 8), [Setting()])
