"""What the dense reference gives along the tokens of a run."""

import importlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import permutations
from pathlib import Path
from typing import Any

from torch import Tensor
from tqdm import tqdm

from ascend_spec import families
from ascend_spec.checkpoint.files import read_config
from ascend_spec.checkpoint.formats import DraftConfig
from ascend_spec.core.kv_layout import KVLayout
from ascend_spec.observe.comparison import Side
from ascend_spec.observe.hub import locate
from ascend_spec.observe.runs import (
    Choice,
    Completion,
    CouldNotRun,
    DraftRow,
    Trace,
    sampled_columns,
)
from ascend_spec.reference.dense import DenseDraft, with_config


def load_reference(
    method: str, target: str | Path, draft: str | Path, overrides: Mapping[str, Any] | None = None
) -> DenseDraft:
    """A family's reference is the module of the same name in ascend_spec.reference.

    `overrides` are those of `--hf-overrides`. An MTP layer takes them with its target.
    """
    try:
        folder = locate(str(draft), weights=True)
        if (family := families.find(method, DraftConfig(read_config(folder)))) is None:
            raise ValueError(f"it is no {method} draft that we know")
        name = family.__module__.rpartition(".")[2]
        reference = importlib.import_module(f"ascend_spec.reference.{name}").REFERENCE
        stored = locate(str(target), weights=True)
        if not overrides:
            return reference(stored, folder)
        with with_config(stored, _overridden(read_config(stored), overrides)) as changed:
            return reference(changed, changed if folder == stored else folder)
    except (ValueError, OSError, KeyError, RuntimeError) as error:
        raise CouldNotRun(f"The reference cannot load this pair: {error}") from None


def _overridden(
    config: dict[str, Any], overrides: Mapping[str, Any], is_nested: bool = False
) -> dict[str, Any]:
    """vLLM merges into a model's sub-configs, at any depth, and replaces any other value."""
    config = dict(config)
    for given, other in permutations(("rope_parameters", "rope_scaling")):  # two names of one thing
        if given in overrides:
            config[given] = config.pop(other, None) or config.get(given)
    changed = config | dict(overrides)
    for key, value in overrides.items():
        if isinstance(config.get(key), dict) and (is_nested or key.endswith("_config")):
            changed[key] = _overridden(config[key], value, is_nested=True)
    return changed


@dataclass(frozen=True)
class Limits:
    max_model_len: int
    positions: int  # K
    window: int | None = None
    span: int = 1  # tokens in one block on every rank

    def first_keys(self, row: DraftRow) -> list[int]:
        """The window is the fewest whole blocks that hold the last tokens known before the step."""
        if self.window is None:
            return []
        before = row.computed + row.scheduled - row.offered
        edges = range(0, before, self.span)
        first = max(edge for edge in edges if not edge or before - edge >= self.window)
        return [first if row.offered else 0] + [first] * (len(row.drafts) - 1)


def reference_side(
    reference: DenseDraft, prompts: list[list[int]], ours: Side, limits: Limits
) -> Side:
    completions, trace, reference.positions = [], Trace(), limits.positions
    for request, prompt in enumerate(tqdm(prompts, desc="reference", leave=False, delay=2)):
        output = ours.completions[request].tokens
        logits, states = reference.run_target(prompt + output[:-1])
        logits, tokens = logits[len(prompt) - 1 :], prompt + output
        completion = Completion(logits.argmax(-1).tolist())
        trace.outputs[request] = _leads(logits, output)
        rows = [r for r in ours.trace.rows if r.request == request and r.drafts and not r.rank]
        for row in rows:
            count = reference.drafts_within(limits.max_model_len - row.known)
            if row.known >= len(tokens) or not count:
                continue
            within = replace(row, drafts=row.drafts[:count])
            theirs = _draft(reference, within, tokens[: row.known], states, limits)
            if ours.trace.layout and limits.window is None:
                expected = partial(_expected_inputs, row, ours.trace.layout)
                theirs = replace(theirs, metadata=list(map(expected, range(len(theirs.drafts)))))
            trace.rows.append(theirs)
            pairs = zip(theirs.drafts, tokens[row.known :], strict=False)
            accepted = [*(draft == token for draft, token in pairs), False].index(False)
            completion.steps.append((row.known, accepted))
        completions.append(completion)
    return Side("reference", completions, trace, follows_ours=True)


def _expected_inputs(row: DraftRow, layout: KVLayout, position: int) -> dict[str, object]:
    """What a later position must read, by counting tokens.

    A real draft can be so deaf to one key or one position that its logits stay within rounding.
    """
    if position == 0:
        return {}
    index = row.known + position - 2
    stored = [
        at for at in range(index + 1) if at // layout.interleave % layout.world == layout.rank
    ]
    slot = len(stored) - 1 if stored[-1] == index else -1
    return {
        "keys": len(stored),
        "positions": [index],
        "slots": [slot] + [-1] * (layout.pcp_size - 1),
    }


def _leads(logits: Tensor, chosen: list[int]) -> list[Choice]:
    """How far each row's best logit lies above that of the token that the engine chose."""
    margins = logits.max(-1).values - logits[range(len(chosen)), chosen]
    scales = logits.std(-1)
    return [Choice(*each) for each in zip(margins.tolist(), scales.tolist(), strict=True)]


def _draft(
    reference: DenseDraft, row: DraftRow, tokens: list[int], states: Tensor, limits: Limits
) -> DraftRow:
    ours = row.drafts
    drafts, logits = reference.draft(tokens, states, len(ours), ours, limits.first_keys(row))
    chosen = [int((reference.target_ids == token).int().argmax()) for token in ours]
    sample = logits[:, sampled_columns(logits.shape[1])].numpy().copy()
    return replace(
        row, drafts=drafts, choices=_leads(logits, chosen), logits=list(sample), metadata=[]
    )
