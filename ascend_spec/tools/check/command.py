"""`ascend-spec check`: the launch's verdict on a pair, from configs and tensor headers."""

from argparse import Namespace
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from ascend_spec import families
from ascend_spec.checkpoint.files import Stored, UnreadableCheckpoint, read_config, read_tensors
from ascend_spec.checkpoint.formats import DraftConfig
from ascend_spec.checkpoint.rules import Pair, read_weights
from ascend_spec.checkpoint.target import Target
from ascend_spec.observe.hub import locate
from ascend_spec.observe.runs import CouldNotRun
from ascend_spec.tools import options
from ascend_spec.tools.output import Outcome


def _embedding(folder: Path) -> Stored | None:
    """Only if the target's weights happen to be here. They are never fetched."""
    with suppress(UnreadableCheckpoint):
        return read_tensors(folder, pickles=False).get("model.embed_tokens.weight")
    return None


def _read_pair(args: Namespace) -> Pair:
    folder = locate(args.model, weights=False)
    target = Target.read(folder, args.max_model_len, _embedding(folder))
    config = DraftConfig(read_config(locate(args.draft, weights=False)))
    family = families.find(args.method, config)
    tensors = (
        read_weights(locate(args.draft, weights=True)) if family and family.reads_weights else {}
    )
    return Pair(target, config, tensors)


def run(args: Namespace) -> Outcome:
    args.method, args.draft = options.method(args), args.draft or args.model
    if args.method not in families.methods():
        raise CouldNotRun(f"--method is {args.method!r}, but must be one of {families.methods()}.")
    try:
        pair = _read_pair(args)
    except UnreadableCheckpoint as error:
        raise CouldNotRun(error) from None
    found = families.findings(args.method, pair)
    holds = all(finding.level != "fatal" for finding in found)
    fits = "fits" if holds else "cannot be used with"
    kind = pair.config.format if args.method == "eagle3" else args.method
    lines = [f"{finding.level}: {finding.message}" for finding in found]
    data = {"draft_format": kind, "findings": [asdict(each) for each in found]}
    return Outcome(holds, "\n".join([*lines, f"This {kind} draft {fits} {args.model}."]), data)
