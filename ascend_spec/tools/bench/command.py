"""`ascend-spec bench`: prints a plan, runs it, and keeps whatever it has measured."""

from argparse import Namespace
from contextlib import closing
from typing import TYPE_CHECKING

from ascend_spec.observe.runs import CouldNotRun
from ascend_spec.tools import options
from ascend_spec.tools.bench import BATCHES, OF_ENGINES, on_servers
from ascend_spec.tools.output import Outcome, check_writable, status, write_whole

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
    if args.by_category:
        return _by_category(args)
    if args.temperature:
        raise CouldNotRun("--temperature needs --by-category.")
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


def run(args: Namespace) -> Outcome:
    check_writable(args.plot)
    sweep, so_far = _sweep(args), args.plot.with_suffix(".partial.json")
    results, stopped, has_figures = sweep.results, None, False
    status(f"Plan: {sweep.plan()} Until it ends, the figures so far are in {so_far}.")
    try:
        with closing(sweep.turns()) as turns:
            for _ in turns:
                write_whole(so_far, Outcome(False, "", results.data()).as_json(args) + "\n")
                has_figures = True
    except (CouldNotRun, KeyboardInterrupt) as error:
        if not has_figures:
            raise
        stopped = f"{str(error) or 'Interrupted.'}\nThe figures so far are kept in {so_far}"
    results.is_whole = stopped is None
    write_whole(args.plot, results.plot())
    if results.is_whole:
        so_far.unlink(missing_ok=True)
    return Outcome(results.is_whole, results.text(args.plot), results.data(), stopped)
