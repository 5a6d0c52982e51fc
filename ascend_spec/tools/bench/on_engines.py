"""Plain decoding, the stock drafter and ours, each loaded once, on the same work."""

import itertools
import time
from argparse import Namespace
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace

from tqdm import tqdm

from ascend_spec.observe.ranks import Ranks
from ascend_spec.observe.runs import CouldNotRun, Drafter, Launch
from ascend_spec.tools import engines, options, provenance
from ascend_spec.tools.bench import work
from ascend_spec.tools.bench.advice import Setting
from ascend_spec.tools.bench.results import Case, Results, Sample
from ascend_spec.tools.bench.serving import Serving
from ascend_spec.tools.output import status

METER = "ascend_spec.observe.meter.Meter"
FIXED_K: dict[str, object] = {"adaptive": False}
_COUNTED_TOKENS = 6  # that pass also warms the engine up
_PCP_FLAGS = ("--prefill-context-parallel-size", "-pcp")


def _launch(args: Namespace, positions: int, pcp: int, drafter: Drafter, ranks: int = 1) -> Launch:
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
        share = 1 / 3 if args.device == "npu" else 1 / min(pcp * ranks, 3)
        defaults["gpu_memory_utilization"] = 0.9 * share
    return replace(launch, drafter=drafter, observer=METER, defaults=defaults, options=FIXED_K)


def _adaptive(launch: Launch) -> Launch:
    """As a user would start it: its widths come with the default capture sizes."""
    defaults = {k: v for k, v in launch.defaults.items() if k != "cudagraph_capture_sizes"}
    return replace(launch, defaults=defaults, options={})


def _with_no_wait(launch: Launch) -> Launch:
    return replace(launch, options=launch.options | {"wait_for_lengths": False})


def _can_do_without_a_wait(launch: Launch) -> bool:
    try:
        engines.prepare(_with_no_wait(launch), [], 1)
    except CouldNotRun as error:
        status(f"The block draft is timed only with its wait. Without it: {error}")
        return False
    return True


class _Contender:
    """One configuration's engine. Without the plugin the host may crash, and that is a result."""

    def __init__(self, launch: Launch, prompts: list[list[int]], results: Results) -> None:
        self._launch, self._prompts, self._results = launch, prompts, results
        self._running = ExitStack()
        self._engine: Ranks | None = None
        self._cannot_load: str | None = None

    def close(self) -> None:
        self._running.close()
        self._engine = None

    def run(self, case: Case, repeat: int, tokens: int) -> None:
        own = self._results.of(case, self._launch.drafter)
        own.failure = own.failure or self._cannot_load
        try:
            if own.failure is None:
                self._engine = self._engine or self._load()
                if not own.samples:
                    own.counts = self._decode(self._engine, case, 0, _COUNTED_TOKENS, True).steps
                    own.buffer_bytes = self._engine.call("ask_workers", "buffer_bytes")[0]
                own.samples.append(self._decode(self._engine, case, repeat, tokens, False))
        except CouldNotRun as error:
            if self._launch.drafter == "ours":
                raise
            own.failure = str(error).splitlines()[0]
            self._cannot_load = None if self._engine else own.failure
            self.close()

    def _load(self) -> Ranks:
        start = time.monotonic()
        engine = self._running.enter_context(engines.started(self._launch))
        status(f"That load took {time.monotonic() - start:.0f} s.")
        return engine

    def _decode(
        self, engine: Ranks, case: Case, repeat: int, tokens: int, count_costs: bool
    ) -> Sample:
        batch = work.batch_of(self._prompts, case.batch * len(engine), case.context, repeat)
        engine.submit(batch, {"max_tokens": None, "ignore_eos": True, **self._results.sampling})
        timed = engine.call_all("time_decoding", tokens, count_costs)
        steps = engine.call("ask_workers", "stop_metering")[0]
        speed = sum(gained / seconds for gained, seconds, _ in timed)
        return Sample(speed, engine.completions(), steps, timed[0][2])


class Sweep:
    """Creating it checks every configuration, and loads none."""

    def __init__(self, args: Namespace) -> None:
        if any(flag.replace("_", "-").partition("=")[0] in _PCP_FLAGS for flag in args.flags):
            raise CouldNotRun("bench sweeps that itself: use --pcp.")
        self._args, self._ranks = args, engines.count_ranks(engines.launch_from(args, args.k[0]))
        prompts = work.read_prompts(args, self._ranks)
        for positions, pcp in itertools.product(args.k, args.pcp):
            prepared = engines.prepare(_launch(args, positions, pcp, "ours"), prompts, args.tokens)
        work.check_room(args, prepared.max_model_len)
        self._prompts = prepared.prompts
        deepest = _adaptive(_launch(args, max(args.k), max(args.pcp), "ours"))
        self._adapts = engines.prepare(deepest, prompts[:1], args.tokens).adapts
        self._tries_no_wait = prepared.waits_by_default and _can_do_without_a_wait(
            _launch(args, max(args.k), max(args.pcp), "ours")
        )
        flags, versions = provenance.without_secrets(args.flags), provenance.installed_versions()
        serving = Serving(args.model, args.draft, options.method(args), flags)
        self.results = Results(
            args.device,
            flags=flags,
            versions=versions,
            serving=serving,
            sampling=work.sampling(args),
        )

    def plan(self) -> str:
        args = self._args
        contenders = [len(own.drafters) for pcp in args.pcp for own in self._settings(pcp)]
        loads = len(args.pcp) + sum(count - 1 for count in contenders)
        timed = loads if args.one_at_a_time else sum(contenders)
        others = f"ours adapting K up to {max(args.k)}, " * self._adapts
        others += "ours with no wait, " * self._tries_no_wait
        return (
            f"Plain decoding, {others}and both drafters at K = {', '.join(map(str, args.k))},"
            f" with PCP = {', '.join(map(str, args.pcp))}. That is {loads} loads of the model, "
            f"{'one' if args.one_at_a_time else 'three'} in memory at a time, and "
            f"{work.cost(args, timed, self._ranks)}."
        )

    def turns(self) -> Generator[None, None, None]:
        """Yields whenever `results` has grown."""
        for pcp in self._args.pcp:
            yield from (self._in_turn if self._args.one_at_a_time else self._side_by_side)(pcp)

    def _contender(self, setting: Setting, drafter: Drafter) -> closing[_Contender]:
        launch = _launch(self._args, setting.k, setting.pcp, drafter, self._ranks)
        launch = _adaptive(launch) if setting.adaptive else launch
        launch = _with_no_wait(launch) if setting.no_wait else launch
        return closing(_Contender(launch, self._prompts, self.results))

    def _settings(self, pcp: int) -> list[Setting]:
        fixed = [Setting(pcp, k) for k in self._args.k]
        fixed += [setting._replace(no_wait=True) for setting in fixed if self._tries_no_wait]
        return fixed + [Setting(pcp, max(self._args.k), adaptive=True)] * self._adapts

    def _time(self, contenders: list[_Contender], setting: Setting) -> Iterator[None]:
        """Interleaved, and in an order that rotates, so that drift falls on all alike."""
        runs = list(itertools.product(range(self._args.repeats), work.sizes(self._args)))
        for repeat, size in tqdm(runs, str(setting), leave=False):
            first = repeat % len(contenders)
            for contender in contenders[first:] + contenders[:first]:
                contender.run(Case.of(setting, size), repeat, self._args.tokens)
                yield

    def _side_by_side(self, pcp: int) -> Iterator[None]:
        with self._contender(self._settings(pcp)[0], "plain") as plain:
            for setting in self._settings(pcp):
                with ExitStack() as loaded:
                    others = (self._contender(setting, name) for name in setting.drafters[1:])
                    yield from self._time([plain, *map(loaded.enter_context, others)], setting)

    def _in_turn(self, pcp: int) -> Iterator[None]:
        """The stock drafter comes last, since the choice of K does not need it."""
        first, *others = settings = self._settings(pcp)
        with self._contender(first, "plain") as plain:
            yield from self._time([plain], first)
        for setting, size in itertools.product(others, work.sizes(self._args)):
            self.results.share_plain(Case.of(first, size), Case.of(setting, size))
        drafters: tuple[Drafter, ...] = ("ours", "stock")
        for drafter, setting in itertools.product(drafters, settings):
            if drafter in setting.drafters:
                with self._contender(setting, drafter) as contender:
                    yield from self._time([contender], setting)
