"""`ascend-spec check`: the launch's verdict, from configs and tensor headers."""

import os
from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, replace

from ascend_spec import families
from ascend_spec.checkpoint.files import UnreadableCheckpoint, read_config
from ascend_spec.checkpoint.formats import DraftConfig
from ascend_spec.checkpoint.names import LISTS, stored_names
from ascend_spec.checkpoint.rules import Pair, read_weights
from ascend_spec.checkpoint.target import Target
from ascend_spec.observe.hub import locate
from ascend_spec.observe.runs import CouldNotRun, Verdict
from ascend_spec.tools import options
from ascend_spec.tools.check import oversights, wants_launch
from ascend_spec.tools.check.line import Line
from ascend_spec.tools.output import Outcome, status

_POSITIONS = 3


def _judge_pair(args: Namespace) -> Verdict:
    """By the rules on the two models, which need no vLLM."""
    if (method := options.method(args)) not in families.methods():
        raise CouldNotRun(
            f"--method is {method!r}, and only a pair for {families.methods()} can be checked "
            "alone. Give the whole `vllm serve` line."
        )
    draft = args.draft or args.model
    try:
        target = Target.read(locate(args.model, weights=False), args.max_model_len)
        config = DraftConfig(read_config(locate(draft, weights=False)))
        family = families.find(method, config)
        if not family and not args.draft:
            raise CouldNotRun(f"{args.model} has no MTP layer that we run: give --draft.")
        pair = Pair(target, config, {})
        if family and family.is_part_of_target:
            pair = replace(pair, names=stored_names(locate(draft, weights=False, also=LISTS)))
        elif family:
            pair = replace(pair, tensors=read_weights(locate(draft, weights=True)))
    except UnreadableCheckpoint as error:
        raise CouldNotRun(error) from None
    found = families.findings(method, pair)
    return Verdict(found, families.format_of(method, config))


def _as_line(args: Namespace) -> Line:
    """With no --draft, a --speculative-config among the flags may name one."""
    words = [args.model, *args.flags]
    names = (flag.replace("_", "-") for flag in args.flags)
    has_config = any(name.startswith(("--spec", "-sc")) for name in names)
    own = {"--max-model-len": args.max_model_len, "--spec-model": args.draft}
    own["--spec-method"] = args.method if has_config else options.method(args)
    own["--spec-tokens"] = args.k or (None if has_config else _POSITIONS)
    return Line({}, words + [f"{flag}={value}" for flag, value in own.items() if value])


@contextmanager
def _environment_with(variables: Mapping[str, str]) -> Iterator[None]:
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)


def _judge_launch(line: Line) -> Verdict:
    from ascend_spec.tools import engines

    with _environment_with(line.environment):  # vLLM reads some of them as it is imported
        verdict = Verdict(list(oversights.unlisted_plugin(os.environ)))
        if not verdict.findings:
            verdict = engines.call_once("judge_launch", line.words, line.environment)
        lost = [*oversights.unread_variables(os.environ), *oversights.repeated_flags(line.words)]
    return replace(verdict, findings=[*lost, *verdict.findings])


def run(args: Namespace) -> Outcome:
    if args.line:
        own = ("model", "draft", "method", "k", "max_model_len")
        if extra := [*args.flags, *(options.flag(name) for name in own if getattr(args, name))]:
            raise CouldNotRun(f"{extra[0]} comes before `vllm serve`. Give the line alone.")
    elif not args.model:
        raise CouldNotRun("Give a `vllm serve` line, or --model.")
    if is_launch := wants_launch(args):
        verdict = _judge_launch(args.line or _as_line(args))
    else:
        verdict = _judge_pair(args)
        status("Only the two models were checked. A `vllm serve` line has its flags checked too.")
    # Without a line of the user's, the switch was never theirs to set.
    found = [each for each in verdict.findings if args.line or each.rule != "switch"]
    holds = all(finding.level != "fatal" for finding in found)
    if is_launch:
        last = f"ascend-spec {'serves' if holds else 'cannot serve'} this launch."
    elif any(finding.rule == "support" for finding in found):
        last = "ascend-spec has no rules for this pair. Give the whole `vllm serve` line."
    else:
        fits = "fits" if holds else "cannot be used with"
        last = f"This {verdict.draft_format} draft {fits} {args.model}."
    decision = verdict.decision
    data = {
        "checked": "launch" if is_launch else "pair",
        "draft_format": verdict.draft_format,
        "findings": [asdict(each) for each in found],
        "drafter": decision and decision.drafter,
        "drafter_limits": decision and decision.limits,
        "tested": decision and decision.is_tested,
    }
    lines = [*(f"{f.level}: {f.message}" for f in found), *[str(decision)] * bool(decision), last]
    return Outcome(holds, "\n".join(lines), data)
