"""The page that `compare --report` writes."""

from itertools import chain, groupby, repeat
from pathlib import Path
from statistics import mean

from jinja2 import Environment

from ascend_spec.observe.comparison import Side
from ascend_spec.observe.runs import Completion, Prompt, accepted_by_position
from ascend_spec.tools.output.files import OutputFile
from ascend_spec.tools.output.plots import bar_chart

_CONTEXT_BINS = 8
_MARK = b'<meta name="generator" content="ascend-spec compare'


def report_file(path: Path) -> OutputFile:
    return OutputFile(path, "a report of `ascend-spec compare`", lambda stored: _MARK in stored)


def _by_position(sides: list[Side], positions: int) -> str:
    series = {}
    for side in sides:
        steps, accepted = accepted_by_position(side.completions, positions)
        series[side.name] = [100 * count / steps for count in accepted]
    labels = [str(position) for position in range(positions)]
    return bar_chart("Acceptance by position", ("draft position", "% of steps"), labels, series)


def _by_context(sides: list[Side]) -> str:
    steps = {side.name: [s for each in side.completions for s in each.steps] for side in sides}
    contexts = [context for own in steps.values() for context, _ in own]
    width = -(-(max(contexts) - min(contexts) + 1) // _CONTEXT_BINS)
    bins = [range(low, low + width) for low in range(min(contexts), max(contexts) + 1, width)]
    series = {}
    for name, own in steps.items():
        counts = [[accepted for context, accepted in own if context in each] for each in bins]
        series[name] = [1 + mean(each) if each else None for each in counts]
    counted = [sum(context in each for context, _ in steps[sides[0].name]) for each in bins]
    labels = [f"{each[0]}-{each[-1]} ({n})" for each, n in zip(bins, counted, strict=True)]
    axes = (f"context, in tokens (steps of {sides[0].name})", "tokens a step")
    return bar_chart("Acceptance length by context length", axes, labels, series)


def _marked(completion: Completion) -> list[tuple[str, bool]]:
    """The text in stretches, and whether each was drafted. The first token never is."""
    drafted = [False, *(flag for _, n in completion.steps for flag in [True] * n + [False])]
    pieces = zip(completion.pieces, chain(drafted, repeat(False)), strict=False)
    stretches = groupby(pieces, key=lambda piece: piece[1])
    marked = [("".join(text for text, _ in own), flag) for flag, own in stretches]
    return marked or [(completion.text, False)]


def render_report(
    title: str,
    facts: dict[str, str],
    findings: list[str],
    prompts: list[Prompt],
    sides: list[Side],
    positions: int,
) -> str:
    drafting = [side for side in sides if any(each.steps for each in side.completions)]
    plots = [_by_position(drafting, positions), _by_context(drafting)] if drafting else []
    source = Path(__file__).with_name("report.html").read_text(encoding="utf-8")
    template = Environment(autoescape=True).from_string(source)
    return template.render(
        title=title,
        facts=facts,
        findings=findings,
        plots=plots,
        prompts=prompts,
        sides=sides,
        marked=_marked,
    )
