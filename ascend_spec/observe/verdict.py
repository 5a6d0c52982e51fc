"""Takes a `vllm serve` line through the launch's own checks, in a child process."""

import os
import re
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

from pydantic import ValidationError
from vllm.config import KVTransferConfig, VllmConfig

from ascend_spec import families
from ascend_spec.checkpoint.files import UnreadableCheckpoint
from ascend_spec.checkpoint.rules import Finding
from ascend_spec.checkpoint.target import stored_embedding
from ascend_spec.config import SECTION, Options, UnsupportedSetup
from ascend_spec.hosts.common import engines, pair, traits, who_drafts
from ascend_spec.observe.arguments import serve_arguments
from ascend_spec.observe.runs import CouldNotRun, Verdict

_FAR_LONGER = 4  # times the positions of the draft's own table
_SWITCHED_OFF = Finding(
    "warning",
    "switch",
    "This line leaves the plugin off, and was checked with it on: add "
    f'"{SECTION}": {{"enabled": true}} to --additional-config.',
)


def judge(words: Sequence[str], environment: Mapping[str, str]) -> Verdict:
    os.environ.update(environment)
    found, made = list[Finding](), list[VllmConfig]()
    try:
        _rehearse(words, found, made)
    except (UnreadableCheckpoint, OSError) as error:
        raise CouldNotRun(error) from None
    except UnsupportedSetup as error:
        found += [Finding("fatal", "launch", cause) for cause in _causes(str(error))]
    except (ValueError, AssertionError, NotImplementedError, RuntimeError, TypeError) as error:
        found.append(_refused(_said(error)))
    verdict = _with_pair(made[0], found) if made and pair.is_known(made[0]) else Verdict(found)
    if any(finding.level == "fatal" for finding in verdict.findings):
        return verdict
    decision = who_drafts.decide(made[-1])
    missed = (
        [*_missed_graphs(made[-1]), *_long_context(made[-1])] if decision.drafter == "ours" else []
    )
    return replace(verdict, findings=[*verdict.findings, *missed], decision=decision)


def _long_context(config: VllmConfig) -> Iterator[Finding]:
    family, draft = pair.family_of(config)
    trained, context = draft.rotary_positions, config.model_config.max_model_len
    has_window = Options.parse(config.additional_config).draft_window
    if context >= _FAR_LONGER * trained and not (has_window or family.is_part_of_target):
        yield Finding(
            "warning",
            "context",
            f"The context is {context} tokens, and the draft was trained for {trained} at most. If "
            f'prompts are that long, the option "draft_window": {trained} may help.',
        )


def _missed_graphs(config: VllmConfig) -> Iterator[Finding]:
    """Of a launch whose target has decode graphs."""
    compilation = config.compilation_config
    if not compilation.cudagraph_mode.has_full_cudagraphs():
        return
    if config.speculative_config.enforce_eager:
        message = '"enforce_eager" in the speculative config leaves the draft no graph: remove it.'
        yield Finding("warning", "graphs", message)
    width = config.num_speculative_tokens + 1
    full = traits.most_decodes(config)
    held = compilation.max_cudagraph_capture_size // width
    # Under PCP on 0.35, a size is of one rank's share.
    if held * config.parallel_config.prefill_context_parallel_size < full:
        yield Finding(
            "warning",
            "graphs",
            f"The largest graph holds {held} requests, and a batch may have {full}. Add the "
            f"capture size {full * width}, or leave the sizes to the plugin.",
        )


def _rehearse(words: Sequence[str], found: list[Finding], made: list[VllmConfig]) -> None:
    """It goes on without each setting that the host or the emulated NPU lacks, to find the rest."""
    left_out: list[str] = []
    while True:
        arguments, headless, unknown = serve_arguments(words)  # anew, since vLLM changes them
        additional = arguments.additional_config
        if not left_out and unknown:
            found.append(_refused(f"it does not take {shlex.join(unknown)}."))
        if not Options.parse(additional).enabled:
            found += [_SWITCHED_OFF] * (_SWITCHED_OFF not in found)
            additional[SECTION] = additional.get(SECTION, {}) | {"enabled": True}
        for section in (additional, arguments.speculative_config or {}):
            _remove(left_out, section)
        if arguments.kv_transfer_config:
            found += _stand_in_for_mooncake(arguments.kv_transfer_config)
        try:
            warnings = engines.rehearse_launch(arguments, headless, made.append)
            found += [Finding("warning", "host", warning) for warning in warnings]
            return
        except ValueError as error:
            lacking = _lacking_settings(error)
            if not lacking or not lacking.keys().isdisjoint(left_out):
                raise
            left_out += lacking
            found += lacking.values()


def _refused(cause: str) -> Finding:
    return Finding("fatal", "host", f"vLLM refuses it: {cause}")


def _lacking_settings(error: ValueError) -> dict[str, Finding]:
    if needs_card := re.search(r"the emulated NPU does not support (\w+);", str(error)):
        message = f"{needs_card[1]} needs a card, and this line was checked without it."
        return {needs_card[1]: Finding("warning", "machine", message)}
    faults = error.errors() if isinstance(error, ValidationError) else []
    keys = [
        str(each["loc"][-1]) for each in faults if each["type"] == "unexpected_keyword_argument"
    ]
    return {key: _refused(f"it has no setting {key}.") for key in keys}


def _remove(names: Sequence[str], section: dict[str, object]) -> None:
    """At any depth, but not among our own options."""
    for name, value in list(section.items()):
        if name in names:
            del section[name]
        elif isinstance(value, dict) and name != SECTION:
            _remove(names, value)


class _Anything(ModuleType):
    """Any class can be imported from it."""

    def __getattr__(self, name: str) -> type:
        if name.startswith("__"):
            raise AttributeError(name)
        return type(name, (), {})


def _stand_in_for_mooncake(transfer: KVTransferConfig) -> list[Finding]:
    """vLLM imports a connector as it makes its config, and the connector its vendor's library."""
    if (
        "mooncake" in sys.modules
        or find_spec("mooncake")
        or "mooncake" not in str(transfer).lower()
    ):
        return []
    sys.modules.update(
        {name: _Anything(name) for name in ("mooncake", "mooncake.engine", "mooncake.store")}
    )
    message = "mooncake is not installed here. The machine that serves will need it."
    return [Finding("warning", "machine", message)]


def _with_pair(config: VllmConfig, found: list[Finding]) -> Verdict:
    """A launch stops at its first refusal, and keeps the pair's lesser findings for its log."""
    try:
        both = pair.pair_of(config, with_weights=True)
    except UnreadableCheckpoint as error:
        raise CouldNotRun(error) from None
    target = replace(both.target, embedding=stored_embedding(Path(config.model_config.model)))
    method = str(config.speculative_config.method)
    own = families.findings(method, replace(both, target=target))
    others = [each for each in found if each.message not in {finding.message for finding in own}]
    return Verdict([*others, *own], families.format_of(method, both.config))


def _causes(message: str) -> list[str]:
    """A refusal of several things has a line for each, under a heading."""
    heading, *lines = message.splitlines()
    listed = [line.removeprefix("  - ") for line in lines if line.startswith("  - ")]
    if heading.endswith("cannot be used:"):
        return listed
    if heading.endswith("does not support:"):
        return [f"{heading.removesuffix(':')} {cause}." for cause in listed]
    return [message]


def _said(error: Exception) -> str:
    if isinstance(error, ValidationError):
        return "; ".join(
            " ".join([*map(str, each["loc"]), each["msg"].removeprefix("Value error, ")])
            for each in error.errors()
        )
    return str(error) or repr(error)
