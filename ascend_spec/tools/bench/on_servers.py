"""Running servers, in turn on the same work."""

import itertools
from argparse import Namespace
from collections.abc import Generator

from tqdm import tqdm

from ascend_spec.observe.runs import Prompt, accepted_by_position
from ascend_spec.tools.accept.baseline import digest_of
from ascend_spec.tools.bench import evidence, work
from ascend_spec.tools.bench.server_results import ServerFigures, ServerResults, Timings, Work
from ascend_spec.tools.bench.streams import decoding_speed
from ascend_spec.tools.server import Server, SharedCounters

_WARM_UP_TOKENS = 6


class _Contender:
    def __init__(self, url: str, args: Namespace, prompts: list[Prompt]) -> None:
        self._args, self._server = args, Server(url, args.model)
        server = self._server
        work.check_room(args, server.context)
        self._prompts = [server.encode(prompt, args.tokens) for prompt in prompts]
        flags, versions = server.describe()
        self.figures = ServerFigures(
            url=server.url,
            model=server.model,
            k=server.positions,
            flags=flags,
            versions=versions,
            cases=[Timings(batch=batch, context=context) for batch, context in work.sizes(args)],
        )

    def count_acceptance(self) -> None:
        """A pass of its own, because a stream does not say where its steps end."""
        args, server, batch = self._args, self._server, max(self._args.batches)
        count = min(batch * args.repeats, len(self._prompts))
        prompts = [p for own in args.contexts for p in work.batch_of(self._prompts, count, own, 0)]
        if server.counts_each_request:
            completions = server.completions(prompts, args.tokens, args.temperature, batch)
            steps, accepted = accepted_by_position(completions, server.positions)
        else:
            steps, *accepted = server.totals(
                dict(enumerate(prompts)), args.tokens, args.temperature, batch
            )
        self.figures.acceptance_length_by_k = evidence.lengths_by_k(steps, accepted)

    def time(self, case: int, repeat: int) -> None:
        own, how = self.figures.cases[case], work.sampling(self._args)
        batch = work.batch_of(self._prompts, own.batch, own.context, repeat)
        if not own.speeds:
            decoding_speed(self._server, batch, min(_WARM_UP_TOKENS, self._args.tokens), how)
        own.speeds.append(decoding_speed(self._server, batch, self._args.tokens, how))


class Sweep:
    """Creating it reaches every server, and reads every earlier report."""

    def __init__(self, args: Namespace) -> None:
        self._args, prompts = args, work.read_prompts(args)
        names = ("batches", "contexts", "tokens", "repeats", "temperature", "top_p")
        sizes = {name: getattr(args, name) for name in names}
        self.results = ServerResults(Work(**sizes, prompts_sha256=digest_of(prompts)))
        for path in args.earlier:
            self.results.add_earlier(path)
        self._contenders = [_Contender(url, args, prompts) for url in args.url]
        self.results.servers += [contender.figures for contender in self._contenders]

    def plan(self) -> str:
        servers = [f"{each.figures.url} (K={each.figures.k})" for each in self._contenders]
        return (
            f"{', '.join(servers) or 'No server'}: {work.cost(self._args, len(servers))}, with up "
            f"to {max(self._args.batches)} requests at once. Acceptance has a pass of its own."
        )

    def turns(self) -> Generator[None, None, None]:
        """Yields whenever `results` has grown. The order rotates, so drift falls on all alike."""
        contenders = self._contenders
        for contender in (each for each in contenders if each.figures.k):
            try:
                contender.count_acceptance()
                yield
            except SharedCounters as error:
                self.results.notes.append(f"No acceptance length: {error}")
        runs = itertools.product(range(self._args.repeats), range(len(work.sizes(self._args))))
        for repeat, case in tqdm(list(runs), leave=False) if contenders else ():
            first = repeat % len(contenders)
            for contender in contenders[first:] + contenders[:first]:
                contender.time(case, repeat)
                yield
