"""Starts engines for the tools, and shows their progress."""

import functools
import os
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ascend_spec.observe.engine import EngineProcess
from ascend_spec.observe.ranks import Ranks
from ascend_spec.observe.runs import Completion, Launch, Prepared, Prompt
from ascend_spec.tools import options
from ascend_spec.tools.output import status

_NAMES = {"ours": "ascend-spec", "stock": "the stock drafter", "plain": "plain decoding"}
# On a CPU, start-up time grows with the number of graphs.
_SMALL_ENOUGH_TO_EMULATE: dict[str, object] = {"max_num_seqs": 8, "max_num_batched_tokens": 512}
# A verdict on the draft must not depend on the load, or on how much the text repeats itself.
_THE_DRAFT_ALONE: dict[str, object] = {"adaptive": False, "lookup": False}


@functools.cache
def _log() -> Path:
    descriptor, name = tempfile.mkstemp(prefix="ascend-spec-", suffix=".log")
    os.close(descriptor)
    status(f"Loading vLLM. Its log is {name}")
    return Path(name)


def launch_from(args: Namespace, positions: int) -> Launch:
    defaults = _SMALL_ENOUGH_TO_EMULATE if args.device == "emulated" else {}
    method = options.method(args)
    launch = Launch(args.model, args.draft, positions, method, args.flags, defaults=defaults)
    return replace(launch, options=_THE_DRAFT_ALONE)


def call_once(function: str, *args: object) -> Any:
    """A function of session.py that starts no engine."""
    with EngineProcess(_log()) as process:
        return process.call(function, *args)


def count_ranks(launch: Launch) -> int:
    """Of data parallelism."""
    return call_once("plan_ranks", launch)[0]


def prepare(launch: Launch, prompts: list[Prompt], max_tokens: int) -> Prepared:
    return call_once("prepare", launch, prompts, max_tokens)


@contextmanager
def started(launch: Launch) -> Iterator[Ranks]:
    with closing(Ranks(_log())) as engine:
        status(f"Starting {_NAMES[launch.drafter]}{', eager' * launch.eager} ...")
        engine.start(launch)
        yield engine


def generate(
    engine: Ranks,
    prompts: list[list[int]],
    max_tokens: int,
    temperature: float = 0,
    top_p: float = 1,
) -> list[Completion]:
    engine.submit(prompts, {"max_tokens": max_tokens, "temperature": temperature, "top_p": top_p})
    with tqdm(total=len(prompts) * max_tokens, unit="token", leave=False) as progress:
        unfinished: tuple[bool, ...] = (True,)
        while any(unfinished):
            tokens, unfinished = zip(*engine.call_all("advance", 1.0), strict=True)
            progress.update(sum(tokens) - progress.n)
    return engine.completions()


def graph_replays(engine: Ranks) -> int:
    by_rank = engine.call_all("ask_workers", "ascend_spec_stats")
    return sum(workers[-1]["graph_replays"] for workers in by_rank)
