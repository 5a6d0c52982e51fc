"""What the dense reference gives along the tokens of a run."""

from dataclasses import replace

from torch import Tensor
from tqdm import tqdm

from ascend_spec.observe.runs import Completion, CouldNotRun, DraftRow, Launch, Trace
from ascend_spec.reference.by_method import REFERENCES
from ascend_spec.reference.dense import DenseDraft
from ascend_spec.tools.compare.divergence import Side
from ascend_spec.tools.hub import locate


def load_reference(launch: Launch) -> DenseDraft:
    try:
        return REFERENCES[launch.method](launch.model, locate(launch.draft, weights=True))
    except (ValueError, OSError, KeyError, RuntimeError) as error:
        raise CouldNotRun(f"The reference cannot load this pair: {error}") from None


def _lead_over(logits: Tensor, chosen: list[int]) -> list[float]:
    """How far each row's best logit lies above that of the token that the engine chose."""
    return (logits.max(-1).values - logits[range(len(chosen)), chosen]).tolist()


def reference_side(reference: DenseDraft, prompts: list[list[int]], ours: Side) -> Side:
    completions, trace = [], Trace()
    for request, prompt in enumerate(tqdm(prompts, desc="reference", unit="prompt", leave=False)):
        output = ours.completions[request].tokens
        logits, states = reference.run_target(prompt + output[:-1])
        logits, tokens = logits[len(prompt) - 1 :], prompt + output
        completion = Completion(logits.argmax(-1).tolist(), margins=_lead_over(logits, output))
        rows = [r for r in ours.trace.rows if r.request == request and r.drafts and not r.rank]
        for row in (row for row in rows if row.known < len(tokens)):
            trace.rows.append(theirs := _draft(reference, row, tokens[: row.known], states))
            pairs = zip(theirs.drafts, tokens[row.known :], strict=False)
            accepted = [*(draft == token for draft, token in pairs), False].index(False)
            completion.steps.append((row.known, accepted))
        completions.append(completion)
    return Side("reference", completions, trace)


def _draft(reference: DenseDraft, row: DraftRow, tokens: list[int], states: Tensor) -> DraftRow:
    drafts, logits = reference.draft(tokens, states, len(row.drafts), forced=row.drafts)
    chosen = [int((reference.target_ids == token).int().argmax()) for token in row.drafts]
    return replace(row, drafts=drafts, margins=_lead_over(logits, chosen), metadata=[])
