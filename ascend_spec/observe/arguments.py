"""Turns a launch, with vLLM's own flags, into engine arguments."""

import importlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NoReturn

from vllm import AsyncEngineArgs, EngineArgs
from vllm.config import CUDAGraphMode
from vllm.utils.argparse_utils import FlexibleArgumentParser

from ascend_spec.config import SECTION
from ascend_spec.hosts.common import adapter
from ascend_spec.observe.runs import CouldNotRun, Launch

_OWN_OPTIONS = {"model": "--draft", "method": "--method", "num_speculative_tokens": "-k"}


class _Parser(FlexibleArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise CouldNotRun(f"{message} (neither this tool nor vLLM takes that)")


def engine_arguments(launch: Launch) -> EngineArgs:
    parser = EngineArgs.add_cli_args(_Parser())
    parser.set_defaults(**launch.defaults)
    given = EngineArgs.from_cli_args(parser.parse_args(["--model", launch.model, *launch.flags]))
    if given.worker_extension_cls:
        raise CouldNotRun("The tools use --worker-extension-cls themselves: leave it out.")
    if _spans_machines(given):
        raise CouldNotRun(
            "The tools start every rank themselves, on this machine: give --data-parallel-size "
            "alone. For a launch on several machines, use accept or bench with --url."
        )
    graphs = given.compilation_config
    if graphs.cudagraph_capture_sizes or graphs.max_cudagraph_capture_size:
        given = _without_default(given, launch, "cudagraph_capture_sizes")
    additional = dict(given.additional_config or {})
    options = additional.pop(SECTION, {})
    if launch.drafter == "ours":
        if not isinstance(options, dict) or options.get("enabled") is False:
            raise CouldNotRun(f"The tools switch the plugin on themselves: {SECTION}={options!r}.")
        if options.get("adaptive") and launch.options.get("adaptive") is False:
            raise CouldNotRun("The tools set the option adaptive themselves: leave it out.")
        additional[SECTION] = {"enabled": True} | launch.options | options
    return replace(
        given,
        speculative_config=_speculation(launch, given.speculative_config or {}),
        additional_config=additional,
        enforce_eager=given.enforce_eager or launch.eager,
        worker_extension_cls=launch.observer,
    )


def _without_default(given: EngineArgs, launch: Launch, name: str) -> EngineArgs:
    """vLLM refuses a setting that it gets in two ways, so ours gives way to the user's."""
    is_ours = name in launch.defaults and getattr(given, name) == launch.defaults[name]
    unset: dict[str, Any] = {name: None}
    return replace(given, **unset) if is_ours else given


class _ServeParser(_Parser):
    def parse_known_args(self, *args: Any, **kwargs: Any) -> Any:
        known, self.unknown = super().parse_known_args(*args, **kwargs)
        return known, []


def serve_arguments(words: Sequence[str]) -> tuple[EngineArgs, bool, list[str]]:
    """Of the words after `vllm serve`, by that command's own parser. And --headless, and the words
    that it does not take."""
    serve, parser = importlib.import_module(adapter.load("offline").SERVE_FLAGS), _ServeParser()
    serve.make_arg_parser(
        parser.add_subparsers(dest="subparser", parser_class=_Parser).add_parser("serve")
    )
    given = parser.parse_args(["serve", *words])
    given.model = given.model_tag or given.model
    serve.validate_parsed_serve_args(given)
    return AsyncEngineArgs.from_cli_args(given), given.headless, parser.unknown


def _spans_machines(given: EngineArgs) -> bool:
    is_all_here = given.data_parallel_size_local in (None, given.data_parallel_size)
    is_one_of_many = given.data_parallel_rank is not None or bool(given.data_parallel_start_rank)
    return given.nnodes > 1 or is_one_of_many or not is_all_here


def _speculation(launch: Launch, given: dict[str, object]) -> dict[str, object] | None:
    for key in given.keys() & _OWN_OPTIONS:
        raise CouldNotRun(f"Give {key} with {_OWN_OPTIONS[key]}, not in --speculative-config.")
    own = zip(_OWN_OPTIONS, (launch.draft, launch.method, launch.positions), strict=True)
    return None if launch.drafter == "plain" else given | dict(own)


def wants_graphs(arguments: EngineArgs) -> bool:
    """By what the user wrote, because the host may lower the mode without a word."""
    mode = arguments.compilation_config.cudagraph_mode or CUDAGraphMode.FULL_AND_PIECEWISE
    eager = arguments.enforce_eager or arguments.speculative_config.get("enforce_eager")
    return mode.has_full_cudagraphs() and not eager
