"""Runs the gate's prompts, on an engine of its own or on a server."""

from argparse import Namespace
from dataclasses import dataclass

from tqdm import tqdm

from ascend_spec.observe.runs import Completion, Prompt, accepted_by_position
from ascend_spec.tools import provenance
from ascend_spec.tools.accept import gate
from ascend_spec.tools.output import status
from ascend_spec.tools.server import Server


@dataclass(frozen=True)
class Measured:
    groups: list[list[int]]  # each: steps, then the accepted count of each position
    graph_replays: int
    wants_graphs: bool
    flags: list[str]
    versions: dict[str, str]


def _grouped(completions: list[Completion], positions: int) -> list[list[int]]:
    groups = []
    for members in gate.split_into_groups(len(completions)):
        steps, accepted = accepted_by_position([completions[i] for i in members], positions)
        groups.append([steps, *accepted])
    return groups


def on_own_engine(args: Namespace, prompts: list[Prompt]) -> Measured:
    from ascend_spec.tools import engines  # a machine that only gates a server may lack its needs

    launch = engines.launch_from(args, args.k)
    prepared = engines.prepare(launch, prompts, args.max_tokens)
    with engines.started(launch) as engine:
        completions = engines.generate(engine, prepared.prompts, args.max_tokens, args.temperature)
        replays = engines.graph_replays(engine)
    made_with = provenance.without_secrets(args.flags), provenance.installed_versions()
    return Measured(_grouped(completions, args.k), replays, prepared.must_replay, *made_with)


def on_server(args: Namespace, prompts: list[Prompt], server: Server) -> Measured:
    encoded = [server.encode(prompt, args.max_tokens) for prompt in prompts]
    how = (args.max_tokens, args.temperature, args.concurrency)
    made_with, (captured, replays_before) = server.describe(), server.graphs()
    if server.counts_each_request:
        groups = _grouped(server.completions(encoded, *how), server.positions)
    else:
        status("This server gives only totals, so it must answer nobody else meanwhile.")
        groups = [
            server.totals({number: encoded[number] for number in members}, *how)
            for members in tqdm(gate.split_into_groups(len(prompts)), unit="group", leave=False)
        ]
    return Measured(groups, server.graphs()[1] - replays_before, captured > 0, *made_with)
