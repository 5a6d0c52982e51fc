"""`ascend-spec check`: what is wrong with a draft, from configs and tensor headers."""

from argparse import Namespace
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from ascend_spec.checkpoint.files import Stored, UnreadableCheckpoint, read_config, read_tensors
from ascend_spec.checkpoint.formats import Target
from ascend_spec.checkpoint.rules import Pair, findings
from ascend_spec.observe.runs import CouldNotRun
from ascend_spec.tools.hub import locate
from ascend_spec.tools.output import Outcome


def _target(folder: Path, context: int | None) -> Target:
    config = read_config(folder)
    config = config.get("text_config", config)

    def size(key: str) -> int:
        if type(value := config.get(key)) is not int:
            raise CouldNotRun(f"{folder / 'config.json'}: {key} is {value!r}, not an integer.")
        return value

    context = context or size("max_position_embeddings")
    return Target(size("hidden_size"), size("vocab_size"), size("num_hidden_layers"), context)


def _embedding(folder: Path) -> Stored | None:
    """Only if the target's weights happen to be here. They are never fetched."""
    with suppress(UnreadableCheckpoint):
        return read_tensors(folder, pickles=False).get("model.embed_tokens.weight")
    return None


def run(args: Namespace) -> Outcome:
    target, draft = locate(args.model, weights=False), locate(args.draft, weights=True)
    try:
        pair = Pair.read(_target(target, args.max_model_len), draft, _embedding(target))
    except UnreadableCheckpoint as error:
        raise CouldNotRun(error) from None
    found = findings(pair)
    holds = all(finding.level != "fatal" for finding in found)
    fits = "fits" if holds else "cannot be used with"
    verdict = f"This {pair.config.format} draft {fits} {args.model}."
    lines = [f"{finding.level}: {finding.message}" for finding in found]
    data = {"draft_format": pair.config.format, "findings": [asdict(each) for each in found]}
    return Outcome(holds, "\n".join([*lines, verdict]), data)
