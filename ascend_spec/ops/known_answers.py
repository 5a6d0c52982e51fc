"""Launches each kernel once on a known step, and checks the answer.

When CANN cannot launch a kernel, its launch stub prints a line and reports success. The drafter
would then read buffers that nothing had written.

The first request has 14 cached tokens, in the blocks 7 and 4 of 16 tokens each. The target has
verified the drafts 21, 30 and 31. It accepted the first, and sampled 22 in place of the second.
The second request is two tokens of an unfinished prompt. It runs on another core, so that two
cores copy to neighbouring bytes.

For the lookup, the first request has just joined, and its text ends with a run of seven tokens
that it has had before.
"""

import ctypes
from collections.abc import Mapping
from dataclasses import dataclass

import torch

_UNSET = -7  # what the outputs hold before the launch


@dataclass(frozen=True)
class _Case:
    kernel: str
    inputs: Mapping[str, object]  # nested lists, as are the outputs
    scalars: Mapping[str, int]
    outputs: Mapping[str, object]


_PLAN = [[2, 0, 0, 0, 0, 0, 0, 0], [0, 0, 14, 4, 3, -1, 0, 0], [4, 4, 3, 2, 0, 9, 0, 0]]
_WITH_SLOTS = [*_PLAN, [1, 0, 0, 0, 0, 0, 0, 0]]
_VERDICT = {"next_ids": [22, 9], "rejected": [2, 0]}
_TARGET_IDS = [20, 21, 30, 31, 40, 41]
_TEXT = [16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 16, 17, 18, 19, 20]
_ONE_RANK = {"world": 1, "rank": 0, "interleave": 1, "pcp_size": 1, "pcp_rank": 0}


def _later(*values: list[int], width: int) -> list[list[int]]:
    """The rows of the later draft positions, which use only their first entries."""
    return [row + [_UNSET] * (width - len(row)) for row in values]


_CASES = (
    _Case(
        "accept_tokens",
        inputs={"plan": _PLAN, "sampled": [[21, 22, -1, -1], [50, -1, -1, -1]]},
        scalars={"vocab_size": 100},
        outputs={**_VERDICT, "valid_counts": [2, 0]},
    ),
    _Case(
        "gather_verdict",
        inputs={
            "plan": _WITH_SLOTS,
            "lengths": [18, 5],
            "kept": [5, 16],
            "last_ids": [50, 22],
            "prompt_ids": [9, 51],
        },
        scalars={"num_reqs": 2, "cores": 2},
        outputs={**_VERDICT, "request_slots": [1, 0]},
    ),
    _Case(
        "fill_metadata",
        inputs={
            "plan": _PLAN,
            **_VERDICT,
            "target_ids": _TARGET_IDS,
            "source_table": [[7, 4], [5, 0]],
        },
        scalars={
            "num_rows": 6,
            "num_reqs": 2,
            "num_positions": 3,
            "verify_rows": 4,
            "max_model_len": 32,
            "block_size": 16,
            "cores": 2,
            **_ONE_RANK,
        },
        outputs={
            "seq_lens": [[18, 5], [17, 6], [18, 7]],
            "input_ids": [21, 22, 22, 22, 41, 9],
            "sample_rows": [1, 5],
            "sample_sources": [0, 1],
            "positions": [[14, 15, 16, 17, 3, 4], *_later([16, 5], [17, 6], width=6)],
            "slots": [[126, 127, 64, 65, 83, 84], *_later([64, 85], [65, 86], width=6)],
            "block_tables": [[[7, 4], [5, _UNSET]]] * 3,
            "visible_keys": [[15, 16, 17, 18, 4, 5, 6, 7], *_later([17, 6], [18, 7], width=8)],
            "exact_rows": [[_UNSET, _UNSET], [1, 7], [1, 7]],
        },
    ),
    _Case(
        "lookup_drafts",
        inputs={
            "plan": _WITH_SLOTS,
            **_VERDICT,
            "target_ids": _TARGET_IDS,
            "history": [[0] * 106, [len(_TEXT), *[0] * 41, *_TEXT, *[0] * (64 - len(_TEXT))]],
            "tallies": [[[0, 0], [0, 0]]] * 2,
        },
        scalars={"num_reqs": 2, "num_guesses": 3, "is_blind": False, "cores": 2},
        outputs={"drafts": [[23, 24, 25], [_UNSET] * 3]},
    ),
)


def self_test() -> None:
    """Raises if a kernel does not run on the current card, or gives a wrong answer there."""
    for case in _CASES:
        if fault := _fault(case):
            ctypes.CDLL(None).fflush(None)  # CANN's reason may still be in C's buffer for stdout
            raise RuntimeError(
                f"ascend-spec's kernel {case.kernel} failed its start-up test on "
                f"{torch.get_device_module('npu').get_device_name()}: {fault}"
            )


def _fault(case: _Case) -> str | None:
    inputs = {name: _tensor(name, values).to("npu") for name, values in case.inputs.items()}
    blank = {name: _tensor(name, values).fill_(_UNSET) for name, values in case.outputs.items()}
    outputs = {name: tensor.to("npu") for name, tensor in blank.items()}
    try:
        getattr(torch.ops.ascend_spec, case.kernel)(**inputs, **outputs, **case.scalars)
        answers = {name: tensor.cpu().tolist() for name, tensor in outputs.items()}
    except RuntimeError as error:
        return f"the device reported: {error}"
    if all(answers[name] == tensor.tolist() for name, tensor in blank.items()):
        return (
            "the launch wrote nothing. CANN prints its reason on standard output, and under "
            "~/ascend/log. Check that SOC_VERSION is unset or names this card, and that the "
            "installed CANN suits the driver."
        )
    for name, expected in case.outputs.items():
        if answers[name] != expected:
            return (
                f"{name} is {answers[name]}, and should be {expected}. Please report this, with "
                "the output of `ascend-spec doctor`."
            )
    return None


def _tensor(name: str, values: object) -> torch.Tensor:
    is_wide = name in ("valid_counts", "last_ids", "tallies", "drafts")
    return torch.tensor(values, dtype=torch.int64 if is_wide else torch.int32, device="cpu")
