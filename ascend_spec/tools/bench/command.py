"""`ascend-spec bench`: plain decoding, the stock drafter and ours, in turn on the same work."""

import itertools
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace

from tqdm import tqdm

from ascend_spec.observe.ranks import Ranks
from ascend_spec.observe.runs import CouldNotRun, Drafter, Launch, Prepared
from ascend_spec.tools import engines
from ascend_spec.tools.bench.results import DRAFTERS, Case, Results, Sample
from ascend_spec.tools.output import Outcome, check_writable, write_whole
from ascend_spec.tools.prompts.load import load_prompts

METER = "ascend_spec.observe.meter.Meter"
_COUNTED_TOKENS = 6  # that pass also warms the engine up
_PCP_FLAGS = ("--prefill-context-parallel-size", "-pcp")


def _launch(args: Namespace, positions: int, pcp: int, drafter: Drafter) -> Launch:
    rows, most = (1 if drafter == "plain" else positions + 1), max(args.batches)
    launch = engines.launch_from(args, positions)
    defaults = launch.defaults | {
        "max_num_seqs": most,
        # All requests should start decoding at about the same time.
        "max_num_batched_tokens": max(2048, most * max(rows, 3)),
        "cudagraph_capture_sizes": [batch * rows for batch in args.batches],
        "prefill_context_parallel_size": pcp,
    }
    if not args.one_at_a_time:
        # Three engines share each real card. Emulated cards all share the host's memory.
        share = 1 / 3 if args.device == "npu" else 1 / min(pcp, 3)
        defaults["gpu_memory_utilization"] = 0.9 * share
    return replace(launch, drafter=drafter, observer=METER, defaults=defaults)


def _work(prompts: list[list[int]], case: Case, repeat: int) -> list[list[int]]:
    """Each repeat takes the next prompts. To reach a length, others are put in front of them."""

    def of_length(index: int) -> list[int]:
        tokens = prompts[index % len(prompts)]
        while len(tokens) < case.context:
            index += 1
            tokens = prompts[index % len(prompts)] + tokens
        return tokens[-case.context :]

    return [of_length(repeat * case.batch + index) for index in range(case.batch)]


class _Contender:
    """One drafter's engine. Without the plugin the host may crash, and that is a result."""

    def __init__(self, launch: Launch, prepared: Prepared, results: Results) -> None:
        self._launch, self._prepared, self._results = launch, prepared, results
        self._running = ExitStack()
        self._engine: Ranks | None = None

    def stop(self) -> None:
        self._running.close()
        self._engine = None

    def run(self, case: Case, repeat: int, tokens: int) -> None:
        own = self._results.of(case, self._launch.drafter)
        try:
            if own.failure is None:
                self._engine = self._engine or self._running.enter_context(
                    engines.started(self._launch)
                )
                if not own.samples:
                    own.counts = self._decode(self._engine, case, 0, _COUNTED_TOKENS, True).steps
                    own.buffer_bytes = self._engine.call("ask_workers", "buffer_bytes")[0]
                own.samples.append(self._decode(self._engine, case, repeat, tokens, False))
        except CouldNotRun as error:
            if self._launch.drafter == "ours":
                raise
            own.failure = str(error).splitlines()[0]
            self.stop()

    def _decode(
        self, engine: Ranks, case: Case, repeat: int, tokens: int, count_costs: bool
    ) -> Sample:
        work = _work(self._prepared.prompts, replace(case, batch=case.batch * len(engine)), repeat)
        engine.submit(work, {"max_tokens": None, "ignore_eos": True})
        timed = engine.call_all("time_decoding", tokens, count_costs)
        steps = engine.call("ask_workers", "stop_metering")[0]
        return Sample(
            sum(gained / seconds for gained, seconds in timed), engine.completions(), steps
        )


def _turns(args: Namespace, cases: list[Case]) -> Iterator[tuple[int, Case, Drafter]]:
    """Interleaved, and in an order that rotates, so that drift falls on all alike."""
    for repeat in range(args.repeats):
        order = DRAFTERS[repeat % 3 :] + DRAFTERS[: repeat % 3]
        if args.one_at_a_time:
            yield from ((repeat, case, drafter) for drafter in order for case in cases)
        else:
            yield from ((repeat, case, drafter) for case in cases for drafter in order)


def _sweep(args: Namespace, positions: int, pcp: int, prepared: Prepared, results: Results) -> None:
    cases = [Case(pcp, positions, *size) for size in itertools.product(args.batches, args.contexts)]
    with ExitStack() as stack:
        contenders = {}
        for drafter in DRAFTERS:
            launch = _launch(args, positions, pcp, drafter)
            contenders[drafter] = _Contender(launch, prepared, results)
            stack.callback(contenders[drafter].stop)
        turns = list(_turns(args, cases))
        for repeat, case, drafter in tqdm(turns, f"K={positions}, PCP={pcp}", leave=False):
            for other in contenders.keys() - {drafter} if args.one_at_a_time else ():
                contenders[other].stop()
            contenders[drafter].run(case, repeat, args.tokens)


def run(args: Namespace) -> Outcome:
    if any(flag.replace("_", "-").partition("=")[0] in _PCP_FLAGS for flag in args.flags):
        raise CouldNotRun("bench sweeps that itself: use --pcp.")
    check_writable(args.plot)
    prompts = load_prompts(args, max(64, args.repeats * max(args.batches)), or_fewer=True)
    sweeps = list(itertools.product(args.k, args.pcp))
    prepared = [
        engines.prepare(_launch(args, *each, "ours"), prompts, args.tokens) for each in sweeps
    ]
    if max(args.contexts) + args.tokens >= (limit := prepared[0].max_model_len):
        raise CouldNotRun(f"--contexts and --tokens add up to more than the context of {limit}.")
    results = Results(args.device)
    for (positions, pcp), own in zip(sweeps, prepared, strict=True):
        _sweep(args, positions, pcp, own, results)
    write_whole(args.plot, results.plot())
    return Outcome(True, results.text(args.plot), results.data())
