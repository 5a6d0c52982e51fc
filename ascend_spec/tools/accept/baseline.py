"""The file that `ascend-spec accept` writes and reads.

Version 2 added `settings`, `flags` and `versions`. A file of version 1 opens without them.
"""

import hashlib
import json
from pathlib import Path
from typing import Final, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveInt,
    model_validator,
)

from ascend_spec.observe.runs import CouldNotRun, Prompt
from ascend_spec.tools.accept.gate import GROUPS
from ascend_spec.tools.output.files import OutputFile, json_file
from ascend_spec.tools.stored import read_object, validated

FORMAT = "ascend-spec-baseline"
VERSION: Final = 2


def _digest(prompts: list[object]) -> str:
    return hashlib.sha256(json.dumps(prompts, sort_keys=True).encode()).hexdigest()


def _identity(prompt: Prompt) -> object:
    return prompt.request if prompt.tools or prompt.chat_template_kwargs else prompt.messages


def digest_of(prompts: list[Prompt]) -> str:
    return _digest([*map(_identity, prompts)])


class Work(BaseModel):
    """What two runs must share to be compared. The draft is left out: it is what gets tested."""

    model_config = ConfigDict(extra="forbid", strict=True)

    model: str  # the last part of its name, since folders differ between machines
    k: PositiveInt
    max_tokens: PositiveInt
    prompts: PositiveInt
    prompts_sha256: str

    @classmethod
    def of(cls, model: str, k: int, max_tokens: int, prompts: list[Prompt]) -> "Work":
        name = (Path(model).absolute() if Path(model).is_dir() else Path(model)).name
        digest = digest_of(prompts)
        return cls(
            model=name, k=k, max_tokens=max_tokens, prompts=len(prompts), prompts_sha256=digest
        )


class Settings(BaseModel):
    """The gate's own flags, so that a later run needs no retyping."""

    model_config = ConfigDict(extra="forbid", strict=True)

    temperature: float = Field(ge=0, le=2)
    loss: float = Field(gt=0, le=1)
    limit: PositiveInt | None
    prompts: str | None  # relative to the baseline's folder
    prompts_field: str | None
    prompts_encoding: str | None


class Baseline(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    format: Literal["ascend-spec-baseline"] = "ascend-spec-baseline"
    version: Literal[1, 2]
    work: Work
    settings: Settings | None = None
    draft: str | None
    device: str
    flags: list[str] = []
    versions: dict[str, str] = {}
    graph_replays: NonNegativeInt
    groups: list[list[NonNegativeInt]]  # each: steps, then the accepted count of each position

    @model_validator(mode="after")
    def _counts_add_up(self) -> "Baseline":
        for number, counts in enumerate(self.groups):
            if len(counts) != 1 + self.work.k or counts != sorted(counts, reverse=True):
                raise ValueError(f"group {number} is not {1 + self.work.k} falling counts")
        if len(self.groups) != min(GROUPS, self.work.prompts) or not any(g[0] for g in self.groups):
            raise ValueError("groups are missing or empty")
        return self

    @property
    def temperature(self) -> float:
        return self.settings.temperature if self.settings else 0.0

    @property
    def rates(self) -> list[float]:
        steps, *accepted = map(sum, zip(*self.groups, strict=True))
        return [count / steps for count in accepted]

    def check_comparable(self, work: Work, path: Path, temperature: float = 0) -> None:
        this_run = dict(work, temperature=temperature)
        for name, stored in dict(self.work, temperature=self.temperature).items():
            if stored == (now := this_run[name]):
                continue
            if name == "prompts_sha256":
                raise CouldNotRun(
                    f"{path} was written for other prompts than this run's (prompts_sha256 "
                    "differs). Give those with --prompts, or write a new one with --update."
                )
            raise CouldNotRun(
                f"{path} was written for {name} = {stored}, but this run has {now}. Run as "
                "it was run, or write a new one with --update."
            )


def read_baseline(path: Path) -> Baseline:
    stored = read_object(path, "--update writes one.")
    if stored.get("format") != FORMAT:
        raise CouldNotRun(f"{path} is not an ascend-spec baseline.")
    return validated(Baseline, stored, path, VERSION)


def baseline_file(path: Path) -> OutputFile:
    return json_file(path, "an ascend-spec baseline", FORMAT)
