"""`ascend-spec bench`: prints a plan, runs it, and keeps whatever it has measured."""

from argparse import Namespace
from contextlib import closing
from typing import TYPE_CHECKING

from ascend_spec.observe.runs import CouldNotRun
from ascend_spec.tools import options
from ascend_spec.tools.bench import BATCHES, OF_ENGINES, on_servers
from ascend_spec.tools.output import Outcome, status
from ascend_spec.tools.output.files import OutputFile, json_file
from ascend_spec.tools.output.plots import plot_file

if TYPE_CHECKING:
    from ascend_spec.tools.bench import categories, on_engines


def _by_category(args: Namespace) -> "categories.Sweep":
    from ascend_spec.tools.bench import categories

    given = {name: getattr(args, name) for name in ("url", "earlier", "pcp", "one_at_a_time")}
    given |= {
        "batches": args.batches != [1] and args.batches is not BATCHES,
        "contexts": any(args.contexts),
    }
    for name in filter(given.get, given):
        raise CouldNotRun(f"{options.flag(name)} does not go with --by-category.")
    args.k = args.k or OF_ENGINES["k"]
    return categories.Sweep(args)


def _sweep(args: Namespace) -> "on_servers.Sweep | on_engines.Sweep | categories.Sweep":
    if args.top_p < 1 and not args.temperature:
        raise CouldNotRun("--top-p needs a --temperature above 0.")
    if args.by_category:
        return _by_category(args)
    if args.url or args.earlier:
        for name in (*OF_ENGINES, "draft", "method", "one_at_a_time"):
            if getattr(args, name):
                raise CouldNotRun(f"{options.flag(name)} is for bench's own engines, not --url.")
        return on_servers.Sweep(args)
    from ascend_spec.tools.bench import (
        on_engines,  # a machine that times servers may lack its needs
    )

    for name, default in OF_ENGINES.items():
        setattr(args, name, getattr(args, name) or default)
    return on_engines.Sweep(args)


def _files(args: Namespace) -> tuple[OutputFile, OutputFile, OutputFile]:
    """For the plot, for that of a run which stops, and for the figures so far."""
    (plot := plot_file(args.plot)).check()
    (partial_plot := plot_file(args.plot.with_suffix(".partial.svg"))).check()
    path = args.plot.with_suffix(".partial.json")
    if path.resolve() in [earlier.resolve() for earlier in args.earlier]:
        raise CouldNotRun(f"This run would replace {path}: rename it, or give another --plot.")
    (so_far := json_file(path, "a report of `ascend-spec bench`", "ascend-spec-bench")).check()
    return plot, partial_plot, so_far


def run(args: Namespace) -> Outcome:
    (plot, partial_plot, so_far), sweep = _files(args), _sweep(args)
    results, stopped, has_figures = sweep.results, None, False
    status(f"Plan: {sweep.plan()} Until it ends, the figures so far are in {so_far.path}.")
    try:
        with closing(sweep.turns()) as turns:
            for _ in turns:
                so_far.write(Outcome(False, "", results.data()).as_json(args) + "\n")
                has_figures = True
    except (CouldNotRun, KeyboardInterrupt) as error:
        if not has_figures:
            raise
        stopped = f"{str(error) or 'Interrupted.'}\nThe figures so far are kept in {so_far.path}"
    results.is_whole = stopped is None
    plot = plot if results.is_whole else partial_plot
    plot.write(results.plot())
    for leftover in (so_far, partial_plot) if results.is_whole else ():
        leftover.path.unlink(missing_ok=True)
    return Outcome(results.is_whole, results.text(plot.path), results.data(), stopped)
