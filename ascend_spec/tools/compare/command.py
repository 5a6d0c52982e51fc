"""`ascend-spec compare`: runs the same prompts twice, and names the first difference."""

import shlex
from argparse import Namespace
from dataclasses import asdict, replace
from typing import Any

from ascend_spec.observe.comparison import Agreement, Comparison, Side
from ascend_spec.observe.ranks import Ranks
from ascend_spec.observe.runs import CouldNotRun, Launch, Prepared, accepted_by_position
from ascend_spec.observe.tolerance import Tolerance
from ascend_spec.tools import engines, provenance
from ascend_spec.tools.compare.report import render_report, report_file
from ascend_spec.tools.output import Outcome, table
from ascend_spec.tools.prompts.load import load_prompts

TRACER = "ascend_spec.observe.tracer.Tracer"
_BUILT_IN_PROMPTS = 8
_OTHERS: dict[str, dict[str, Any]] = {
    "eager": {"eager": True},
    "stock": {"drafter": "stock"},
    "plain": {"drafter": "plain"},
}


def record(engine: Ranks, name: str, prompts: list[list[int]], max_tokens: int) -> Side:
    engine.call("ask_workers", "start_tracing")
    completions = engines.generate(engine, prompts, max_tokens)
    by_engine = engine.call_all("ask_workers", "stop_tracing")
    traces = [trace for workers in by_engine for trace in workers]
    merged = replace(
        traces[0],
        rows=[row for trace in traces for row in trace.rows],
        stray_slots=[slot for trace in traces for slot in trace.stray_slots],
        outputs={n: own for workers in by_engine for n, own in workers[0].outputs.items()},
    )
    return Side(name, completions, merged)


def _run_side(
    name: str, launch: Launch, prompts: list[list[int]], max_tokens: int
) -> tuple[Side, int]:
    """The run, and how many of its steps replayed our graph."""
    with engines.started(launch) as engine:
        side = record(engine, name, prompts, max_tokens)
        for completion in side.completions if name == "ascend-spec" else ():
            completion.pieces = engine.call("pieces_of", completion.tokens)
        return side, engines.graph_replays(engine) if launch.drafter == "ours" else 0


def _against(args: Namespace, prepared: Prepared) -> str:
    """A loop of the host's that is not exact still gives plain decoding's output."""
    return "plain" if not prepared.is_exact and args.against == "reference" else args.against


def _left_out(args: Namespace, prepared: Prepared) -> list[str]:
    if not prepared.limits:
        return []
    also = ", the dense reference" * (_against(args, prepared) != args.against)
    return [
        f"Left out: the draft's logits and metadata{also}, and whether a draft graph replayed. The "
        f"host's own loop drafts, as ascend-spec's does not take {'; '.join(prepared.limits)}."
    ]


def _run_both(args: Namespace, launch: Launch, prepared: Prepared) -> tuple[Side, Side, int]:
    if args.against == "eager" and not prepared.wants_graphs:
        raise CouldNotRun(
            "These flags rule out a draft graph. Drop them, or use another --against."
        )
    work = (prepared.prompts, args.max_tokens)
    if (other := _against(args, prepared)) != "reference":
        ours, replays = _run_side("ascend-spec", launch, *work)
        theirs, _ = _run_side(other, replace(launch, **_OTHERS[other]), *work)
        return ours, theirs, replays
    if prepared.draft_window:
        raise CouldNotRun("--against reference does not take a draft_window.")
    from ascend_spec.observe.against_reference import Limits, load_reference, reference_side

    pair = (launch.model, launch.draft or launch.model)
    reference = load_reference(launch.method, *pair, prepared.hf_overrides)
    ours, replays = _run_side("ascend-spec", launch, *work)
    return (
        ours,
        reference_side(
            reference, prepared.prompts, ours, Limits(prepared.max_model_len, prepared.positions)
        ),
        replays,
    )


def _acceptance(side: Side, positions: int) -> dict[str, Any] | None:
    steps, accepted = accepted_by_position(side.completions, positions)
    if not steps:
        return None
    rates = [count / steps for count in accepted]
    return {"steps": steps, "by_position": rates, "length": 1 + sum(rates)}


def _findings(found: Agreement, other: str, prompts: int, never_replayed: bool) -> list[str]:
    faults = found.faults
    ties = [each for each in found.differences if each.near_tie]
    lines = [f"Outputs: {found.equal_outputs} of {prompts} equal"]
    if found.compared_drafts:
        lines.append(f"Drafts: {found.equal_drafts} of {found.compared_drafts} equal")
    if found.logit_error:
        lines.append(
            f"Draft logits: the largest error is {found.logit_error:.2g} times what rounding allows"
        )
    if ties:
        lines.append(
            f"Near-ties, which rounding explains: {len(ties)}. First: {ties[0].describe(other)}"
        )
    if never_replayed:
        lines.append("FAULT: graph mode was asked for, but no step replayed a draft graph.")
    if faults:
        lines.append(f"FAULT, first at {faults[0].describe(other)}")
    return lines if faults or never_replayed else [*lines, "No fault."]


def run(args: Namespace) -> Outcome:
    prompts = load_prompts(args, args.limit or (None if args.prompts else _BUILT_IN_PROMPTS))
    if args.report:
        report_file(args.report).check()
    launch = replace(engines.launch_from(args, args.k), observer=TRACER)
    prepared = engines.prepare(launch, prompts, args.max_tokens)
    ours, theirs, replays = _run_both(args, launch, prepared)

    tolerance = Tolerance(prepared.dtype, prepared.target_layers + args.k, prepared.quantised)
    found = Comparison(prepared.prompts, ours, theirs, tolerance).agreement()
    never_replayed = prepared.must_replay and not replays
    left_out = _left_out(args, prepared)
    findings = [*left_out, *_findings(found, theirs.name, len(prompts), never_replayed)]
    acceptance = {s.name: each for s in (ours, theirs) if (each := _acceptance(s, args.k))}
    title = f"ascend-spec against {theirs.name}, {prepared.dtype}, {replays} draft graph replays"
    flags, versions = provenance.without_secrets(args.flags), provenance.installed_versions()
    if args.report:
        facts = {"Device": args.device, "Model": args.model, "Draft": args.draft or "its own"}
        facts |= {"K": str(args.k), "Flags": shlex.join(flags) or "none"}
        facts["Versions"] = ", ".join(map(" ".join, versions.items()))
        for name, each in acceptance.items():
            facts[f"Acceptance length, {name}"] = f"{each['length']:.2f}, in {each['steps']} steps"
        page = render_report(title, facts, findings, prompts, [ours, theirs], args.k)
        report_file(args.report).write(page)

    headers = ["accepted", *(f"position {at}" for at in range(args.k)), "length"]
    rows = [
        [name, *(f"{rate:.1%}" for rate in each["by_position"]), f"{each['length']:.3f}"]
        for name, each in acceptance.items()
    ]
    fault = next(iter(found.faults), None)
    data = {
        "flags": flags,
        "versions": versions,
        "against": theirs.name,
        "left_out": left_out,
        "dtype": prepared.dtype,
        "prompts": len(prompts),
        "graph_replays": replays,
        **{name: value for name, value in vars(found).items() if name != "differences"},
        "near_ties": sum(each.near_tie for each in found.differences),
        "first_fault": fault and asdict(fault),
        "acceptance": acceptance,
    }
    text = "\n\n".join([title, table(headers, rows), "\n".join(findings)])
    return Outcome(fault is None and not never_replayed, text, data)
