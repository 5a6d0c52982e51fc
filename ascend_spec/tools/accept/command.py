"""`ascend-spec accept`: fails if acceptance has fallen below a baseline, at any position."""

from argparse import Namespace
from dataclasses import asdict, dataclass

import numpy as np
from tqdm import tqdm

from ascend_spec.observe.runs import CouldNotRun, Prompt, accepted_by_position
from ascend_spec.tools.accept import gate
from ascend_spec.tools.accept.baseline import Baseline, Work, read_baseline
from ascend_spec.tools.accept.server_counts import GatedServer
from ascend_spec.tools.output import Outcome, check_writable, table, write_whole
from ascend_spec.tools.prompts.load import load_prompts

_DEFAULT_POSITIONS = 3
_NEVER_REPLAYED = "FAIL: graph mode was asked for, but no step replayed a draft graph."


@dataclass(frozen=True)
class Measured:
    groups: list[list[int]]
    graph_replays: int
    wants_graphs: bool


def _on_own_engine(args: Namespace, prompts: list[Prompt], positions: int) -> Measured:
    from ascend_spec.tools import engines  # a machine that only gates a server may lack its needs

    launch = engines.launch_from(args, positions)
    prepared = engines.prepare(launch, prompts, args.max_tokens)
    with engines.started(launch) as engine:
        completions = engines.generate(engine, prepared.prompts, max_tokens=args.max_tokens)
        replays = engines.graph_replays(engine)
    groups = []
    for members in gate.split_into_groups(len(prompts)):
        steps, accepted = accepted_by_position([completions[i] for i in members], positions)
        groups.append([steps, *accepted])
    return Measured(groups, replays, prepared.wants_graphs)


def _on_server(
    server: GatedServer, prompts: list[Prompt], max_tokens: int, positions: int
) -> Measured:
    encoded = [server.encode(prompt, max_tokens) for prompt in prompts]
    captured, replays_before = server.graphs()
    groups = [
        server.measure([encoded[index] for index in members], max_tokens, positions)
        for members in tqdm(gate.split_into_groups(len(prompts)), unit="group", leave=False)
    ]
    return Measured(groups, server.graphs()[1] - replays_before, wants_graphs=captured > 0)


def _positions(args: Namespace, server: GatedServer | None) -> int:
    if server is None:
        return args.k or _DEFAULT_POSITIONS
    if args.k not in (None, served := server.positions()):
        raise CouldNotRun(f"-k is {args.k}, but the server drafts {served} positions.")
    return served


def _too_few(baseline: Baseline, loss: float) -> str | None:
    prompts = baseline.work.prompts
    needed = gate.prompts_needed(np.array(baseline.groups), prompts, loss)
    if needed <= prompts:
        return None
    return (
        f"{prompts} prompts are too few to catch a {loss:.0%} loss: about {needed} are needed. "
        "Write the baseline with more prompts or a higher --max-tokens, or raise --loss."
    )


def _update(args: Namespace, work: Work, measured: Measured) -> Outcome:
    if measured.wants_graphs and not measured.graph_replays:
        return Outcome(False, f"{_NEVER_REPLAYED} Nothing was written.", {"graph_replays": 0})
    baseline = Baseline(
        work=work,
        draft=args.draft,
        device=args.device,
        graph_replays=measured.graph_replays,
        groups=measured.groups,
    )
    write_whole(args.baseline, baseline.model_dump_json(indent=1) + "\n")
    steps, *accepted = np.sum(measured.groups, axis=0).tolist()
    rates, warning = [count / steps for count in accepted], _too_few(baseline, args.loss)
    lines = [
        table(["position", "accepted"], [[at, f"{rate:.1%}"] for at, rate in enumerate(rates)]),
        f"\nWrote {args.baseline}: {steps} steps, acceptance length {1 + sum(rates):.3f}.",
    ]
    data = {"rates": rates, "graph_replays": measured.graph_replays, "warning": warning}
    return Outcome(True, "\n".join(lines + [f"WARNING: {warning}"] * bool(warning)), data)


def _judge(args: Namespace, baseline: Baseline, measured: Measured) -> Outcome:
    verdicts = gate.judge(np.array(baseline.groups), np.array(measured.groups))
    failures = [
        f"FAIL: acceptance has fallen at position {at}."
        for at, verdict in enumerate(verdicts)
        if verdict.has_fallen
    ]
    # A server does not say what it was asked for, so there the baseline speaks for it.
    wants_graphs = measured.wants_graphs or (args.url and baseline.graph_replays)
    if wants_graphs and not measured.graph_replays:
        failures.append(_NEVER_REPLAYED)
    if not failures and (too_few := _too_few(baseline, args.loss)):
        raise CouldNotRun(f"No loss was seen, but {too_few}")
    rows = [
        [
            at,
            f"{each.baseline:.1%}",
            f"{each.measured:.1%}",
            f"{100 * each.change_at_most:+.1f} points",
        ]
        for at, each in enumerate(verdicts)
    ]
    summary = (
        f"PASS: {baseline.work.prompts} prompts, {measured.graph_replays} draft graph replays."
    )
    text = table(["position", "baseline", "now", "change, at most"], rows)
    data = {
        "positions": [asdict(each) | {"has_fallen": each.has_fallen} for each in verdicts],
        "graph_replays": measured.graph_replays,
        "failures": failures,
    }
    return Outcome(not failures, "\n".join([text, "", *(failures or [summary])]), data)


def run(args: Namespace) -> Outcome:
    prompts = load_prompts(args, args.limit)
    if len(prompts) < gate.FEWEST_GROUPS:
        raise CouldNotRun(
            f"{len(prompts)} prompts are too few: at least {gate.FEWEST_GROUPS} are needed."
        )
    if args.update:
        check_writable(args.baseline)
    baseline = None if args.update else read_baseline(args.baseline)
    server = GatedServer(args.url, args.model) if args.url else None
    work = Work.of(args.model, _positions(args, server), args.max_tokens, prompts)
    if baseline:
        baseline.check_comparable(work, prompts, args.baseline)
    if server:
        measured = _on_server(server, prompts, args.max_tokens, work.k)
    else:
        measured = _on_own_engine(args, prompts, work.k)
    if not any(steps for steps, *_ in measured.groups):
        raise CouldNotRun("No step verified a draft: the answers are too short.")
    return _judge(args, baseline, measured) if baseline else _update(args, work, measured)
