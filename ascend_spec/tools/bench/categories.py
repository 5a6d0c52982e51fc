"""`bench --by-category`: each prompt is answered alone, to its end, by every contender in turn."""

import itertools
from argparse import Namespace
from collections.abc import Generator, Iterator
from dataclasses import replace

from tqdm import tqdm

from ascend_spec.observe.ranks import Ranks
from ascend_spec.observe.runs import Drafter, Launch, Prompt
from ascend_spec.tools import engines
from ascend_spec.tools.bench import work
from ascend_spec.tools.bench.category_results import Answer, CategoryResults
from ascend_spec.tools.bench.on_engines import FIXED_K, METER
from ascend_spec.tools.prompts.load import load_prompts

_WARM_UP_TOKENS = 8


def first_of_each_category(prompts: list[Prompt], count: int) -> list[Prompt]:
    """The categories take turns, so that a run that is stopped has some of each."""
    by_category: dict[str, list[Prompt]] = {}
    for prompt in prompts:
        by_category.setdefault(prompt.category, []).append(prompt)
    rounds = itertools.islice(itertools.zip_longest(*by_category.values()), count)
    return [prompt for each in rounds for prompt in each if prompt]


class Sweep:
    """Creating it checks every configuration, and loads none."""

    def __init__(self, args: Namespace) -> None:
        self._args = args
        self._prompts = first_of_each_category(load_prompts(args, None), args.repeats)
        for k in args.k:
            self._ids = engines.prepare(self._launch(k, "ours"), self._prompts, args.tokens).prompts
        self.results = CategoryResults(args.device)

    def plan(self) -> str:
        return (
            f"Both drafters at K = {', '.join(map(str, self._args.k))}, two engines in memory at a "
            f"time. Each answers {len(self._prompts)} prompts with up to {self._args.tokens} "
            "tokens."
        )

    def turns(self) -> Generator[None, None, None]:
        """Yields whenever `results` has grown."""
        for k in self._args.k:
            with (
                engines.started(self._launch(k, "ours")) as ours,
                engines.started(self._launch(k, "stock")) as stock,
            ):
                yield from self._answer_all(k, ours, stock)

    def _launch(self, k: int, drafter: Drafter) -> Launch:
        launch = engines.launch_from(self._args, k)
        alone = {"max_num_seqs": 1, "cudagraph_capture_sizes": [k + 1]}
        defaults = launch.defaults | alone | {"gpu_memory_utilization": 0.45}
        return replace(launch, drafter=drafter, observer=METER, defaults=defaults, options=FIXED_K)

    def _answer_all(self, k: int, ours: Ranks, stock: Ranks) -> Iterator[None]:
        names = ["stock", "ours"]
        for engine in (ours, stock):
            engines.generate(engine, self._ids[:1], min(_WARM_UP_TOKENS, self._args.tokens))
        for number, ids in enumerate(tqdm(self._ids, f"K={k}", leave=False)):
            answers, first = dict.fromkeys(names, Answer(0, 0, 0)), number % len(names)
            for name in names[first:] + names[:first]:  # so that drift falls on all alike
                answers[name] = self._answer(stock if name == "stock" else ours, ids)
            self.results.add(k, self._prompts[number].category, answers)
            yield

    def _answer(self, engine: Ranks, ids: list[int]) -> Answer:
        engine.call("ask_workers", "start_metering", False)
        (completion,) = engines.generate(
            engine, [ids], self._args.tokens, **work.sampling(self._args)
        )
        steps = len(completion.steps)
        clocks = [step["clock"] for step in engine.call("ask_workers", "stop_metering")[0]]
        seconds = clocks[-1] - clocks[-1 - steps]  # the prompt's own steps come before these
        return Answer(len(completion.tokens) - 1, steps, seconds)
