"""`ascend-spec accept`: fails if acceptance has fallen below a baseline, at any position."""

from argparse import Namespace

import numpy as np

from ascend_spec.observe.runs import CouldNotRun, Prompt
from ascend_spec.tools import provenance
from ascend_spec.tools.accept import CONCURRENCY, gate, measure, settings
from ascend_spec.tools.accept.baseline import VERSION, Baseline, Work, baseline_file, read_baseline
from ascend_spec.tools.output import Outcome, table
from ascend_spec.tools.prompts.load import load_prompts
from ascend_spec.tools.server import Server

_NEVER_REPLAYED = "FAIL: graph mode was asked for, but no step replayed a draft graph."


def _too_few(baseline: Baseline, loss: float) -> str | None:
    prompts = baseline.work.prompts
    needed = gate.prompts_needed(np.array(baseline.groups), prompts, loss)
    if needed <= prompts:
        return None
    return (
        f"{prompts} prompts are too few to catch a {loss:.0%} loss: about {needed} are needed. "
        "Write the baseline with more prompts or a higher --max-tokens, or raise --loss."
    )


def _work_line(run: Baseline) -> str:
    work = run.work
    size = f"{work.prompts} prompts of up to {work.max_tokens} tokens"
    return f"{work.model}, K={work.k}, {size}, temperature {run.temperature:g}"


def _made_with(title: str, run: Baseline) -> list[str]:
    where = "a server" if run.device == "the server's" else f"device {run.device}"
    draft = f", draft {run.draft}" if run.draft else ""
    return [f"{title}: {where}{draft}", *provenance.lines(run.flags, run.versions)]


def _facts(run: Baseline) -> dict[str, object]:
    stored = run.model_dump(include={"work", "draft", "graph_replays", "flags", "versions"})
    return stored | {"temperature": run.temperature, "acceptance_length": 1 + sum(run.rates)}


def _update(args: Namespace, now: Baseline) -> Outcome:
    baseline_file(args.baseline).write(now.model_dump_json(indent=1) + "\n")
    rows = [[at, f"{rate:.1%}"] for at, rate in enumerate(now.rates)]
    steps, warning = sum(group[0] for group in now.groups), _too_few(now, args.loss)
    lines = [
        _work_line(now),
        *_made_with("Baseline", now),
        f"\n{table(['position', 'accepted'], rows)}\n",
        f"Wrote {args.baseline}: {steps} steps, acceptance length {1 + sum(now.rates):.3f}.",
        *[f"WARNING: {warning}"] * bool(warning),
    ]
    return Outcome(True, "\n".join(lines), _facts(now) | {"rates": now.rates, "warning": warning})


def _table(positions: list[gate.Change], length: gate.Change) -> str:
    def change(each: gate.Change, unit: int, digits: int) -> list[str]:
        ends = (each.change, each.change_at_least, each.change_at_most)
        middle, low, high = (f"{unit * value:+.{digits}f}" for value in ends)
        return [middle + " points" * (unit > 1), f"{low} to {high}"]

    rows = [
        [f"position {at}", f"{each.baseline:.1%}", f"{each.measured:.1%}", *change(each, 100, 1)]
        for at, each in enumerate(positions)
    ]
    rows.append(
        ["length", f"{length.baseline:.3f}", f"{length.measured:.3f}", *change(length, 1, 3)]
    )
    return table(["acceptance", "baseline", "now", "change", "99% interval"], rows)


def _judge(args: Namespace, baseline: Baseline, now: Baseline, wants_graphs: bool) -> Outcome:
    counts = np.array(baseline.groups), np.array(now.groups)
    positions, length = gate.judge(*counts), gate.length_change(*counts)
    failures = [
        f"FAIL: acceptance has fallen at position {at}."
        for at, change in enumerate(positions)
        if change.has_fallen
    ]
    # A server does not say what it was asked for, so there the baseline speaks for it.
    if (wants_graphs or (args.url and baseline.graph_replays)) and not now.graph_replays:
        failures.append(_NEVER_REPLAYED)
    if not failures and (too_few := _too_few(baseline, args.loss)):
        raise CouldNotRun(f"No loss was seen, but {too_few}")
    summary = f"PASS: {now.work.prompts} prompts, {now.graph_replays} draft graph replays."
    lines = [
        _work_line(now),
        *_made_with("Baseline", baseline),
        *_made_with("Now", now),
        f"\n{_table(positions, length)}\n",
        *(failures or [summary]),
    ]
    data = {
        "baseline": _facts(baseline),
        "positions": [each.data() for each in positions],
        "length": length.data(),
        "failures": failures,
    }
    return Outcome(not failures, "\n".join(lines), _facts(now) | data)


def _stored(args: Namespace) -> Baseline | None:
    if not args.update:
        return read_baseline(args.baseline)
    baseline_file(args.baseline).check()
    is_new = not (args.baseline.exists() and args.baseline.stat().st_size)
    return None if is_new else read_baseline(args.baseline)  # which refuses a later version's


def _work(
    args: Namespace, prompts: list[Prompt], server: Server | None, stored: Baseline | None
) -> Work:
    if server is None:
        return Work.of(args.model, args.k, args.max_tokens, prompts)
    if not server.positions:
        raise CouldNotRun(f"{server.url} reports no speculative decoding in /metrics.")
    if args.k not in (None, server.positions):
        raise CouldNotRun(f"-k is {args.k}, but the server drafts {server.positions} positions.")
    names = (args.model or server.weights, server.model, server.weights)  # all of one model
    works = [Work.of(name, server.positions, args.max_tokens, prompts) for name in names]
    return next((work for work in works if stored and work.model == stored.work.model), works[0])


def run(args: Namespace) -> Outcome:
    if args.concurrency and not args.url:
        raise CouldNotRun("--concurrency needs --url. An engine takes --max-num-seqs.")
    args.concurrency = args.concurrency or CONCURRENCY
    settings.fill_in(args, stored := _stored(args))
    prompts = load_prompts(args, args.limit)
    if len(prompts) < gate.FEWEST_GROUPS:
        raise CouldNotRun(
            f"{len(prompts)} prompts are too few: at least {gate.FEWEST_GROUPS} are needed."
        )
    server = Server(args.url, args.model) if args.url else None
    work, baseline = _work(args, prompts, server, stored), None if args.update else stored
    if baseline:
        baseline.check_comparable(work, args.baseline, args.temperature)
    found = (
        measure.on_server(args, prompts, server) if server else measure.on_own_engine(args, prompts)
    )
    if not any(steps for steps, *_ in found.groups):
        raise CouldNotRun("No step verified a draft: the answers are too short.")
    now = Baseline(
        version=VERSION,
        work=work,
        settings=settings.settings_of(args),
        draft=args.draft,
        device=args.device,
        flags=found.flags,
        versions=found.versions,
        graph_replays=found.graph_replays,
        groups=found.groups,
    )
    if baseline:
        return _judge(args, baseline, now, found.wants_graphs)
    if found.wants_graphs and not found.graph_replays:
        return Outcome(False, f"{_NEVER_REPLAYED} Nothing was written.", {"graph_replays": 0})
    return _update(args, now)
