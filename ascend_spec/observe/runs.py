"""What a tool asks of an engine, and what it gets back. Plain data, which crosses processes."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    import numpy as np

    from ascend_spec.checkpoint.rules import Finding
    from ascend_spec.core.kv_layout import KVLayout
    from ascend_spec.hosts.common.decision import Decision

Message = dict[str, Any]  # JSON, in OpenAI's form
Drafter = Literal["ours", "stock", "plain"]
MOST_COLUMNS = 512


class CouldNotRun(Exception):
    """A tool was given bad input, or its engine failed. The message says which."""


class EngineFailed(CouldNotRun, RuntimeError):
    pass


@dataclass(frozen=True)
class Prompt:
    messages: list[Message]
    place: str  # for error messages
    tools: list[dict[str, object]] = field(default_factory=list)
    chat_template_kwargs: dict[str, object] = field(default_factory=dict)
    category: str = ""  # its record's, for reports. It never reaches the model

    @property
    def request(self) -> dict[str, object]:
        """What a chat request to a server holds of it."""
        optional = {"tools": self.tools, "chat_template_kwargs": self.chat_template_kwargs}
        return {"messages": self.messages} | {key: each for key, each in optional.items() if each}

    @property
    def bare_text(self) -> str | None:
        """What a model with no chat template can be given."""
        only, *others = self.messages
        is_chat = others or only["role"] != "user" or self.tools or self.chat_template_kwargs
        return None if is_chat else only["content"]

    def check_fits(self, tokens: int, max_tokens: int, context: int) -> None:
        if tokens + max_tokens > context:
            raise CouldNotRun(
                f"{self.place}: {tokens} tokens and {max_tokens} of output exceed the context of "
                f"{context}. Shorten it, or raise --max-model-len."
            )


@dataclass(frozen=True)
class Launch:
    model: str
    draft: str | None  # an MTP layer is in the target's own files
    positions: int = 3
    method: str = "eagle3"
    flags: tuple[str, ...] = ()  # vLLM's own
    drafter: Drafter = "ours"
    eager: bool = False
    observer: str = ""  # a worker extension class
    defaults: dict[str, object] = field(default_factory=dict)  # engine arguments, unless in `flags`
    options: dict[str, object] = field(default_factory=dict)  # the plugin's, likewise


@dataclass(frozen=True)
class Prepared:
    """What is known of a launch before any engine starts."""

    prompts: list[list[int]]
    dtype: str
    max_model_len: int
    wants_graphs: bool
    draft_window: int | None
    target_layers: int
    quantised: bool = False
    hf_overrides: dict[str, object] = field(default_factory=dict)
    limits: tuple[str, ...] = ()  # if there are any, the host's own loop drafts for the plugin
    positions: int = 0  # K
    is_exact: bool = True  # whether the drafts are meant to equal the dense reference's
    adapts: bool = False  # whether each step chooses its K
    waits_by_default: bool = False  # a block draft's, unless the launch says `wait_for_lengths`

    @property
    def must_replay(self) -> bool:
        """The host's loop has graphs for only some methods and models."""
        return self.wants_graphs and not self.limits


@dataclass(frozen=True)
class Verdict:
    findings: "list[Finding]"
    draft_format: str | None = None  # None if the launch did not get as far as its draft
    decision: "Decision | None" = None  # of a launch that goes ahead


@dataclass
class Completion:
    tokens: list[int] = field(default_factory=list)
    text: str = ""
    steps: list[tuple[int, int]] = field(default_factory=list)  # (context, drafts accepted)
    pieces: list[str] = field(default_factory=list)  # the text of each token, for a report


@dataclass(frozen=True)
class Choice:
    """How clear the choice of a token was."""

    margin: float  # between its logit and that of its rival
    scale: float  # the standard deviation of the row's logits


@dataclass(frozen=True)
class DraftRow:
    """One request's part in one step of the drafter, on one rank."""

    step: int
    rank: int
    request: int
    computed: int
    scheduled: int
    offered: int  # drafts among the scheduled tokens
    known: int  # tokens, the prompt's and this step's included
    drafts: list[int]  # empty in the middle of a prompt
    # For each position. The stock drafter has none of these.
    choices: list[Choice] = field(default_factory=list)
    logits: "list[np.ndarray]" = field(default_factory=list)  # their `sampled_columns`
    metadata: list[dict[str, object]] = field(default_factory=list)  # what it read, by field


@dataclass(frozen=True)
class StraySlot:
    """A padding row that would write KV."""

    step: int
    rank: int
    position: int
    row: int
    slot: int


@dataclass
class Trace:
    rows: list[DraftRow] = field(default_factory=list)
    stray_slots: list[StraySlot] = field(default_factory=list)
    outputs: dict[int, list[Choice]] = field(default_factory=dict)  # by request, one a token
    layout: "KVLayout | None" = None  # of the first rank, if the drafter is ours


def sampled_columns(vocabulary: int) -> slice:
    """A fault moves every logit of a row, so an even sample of them shows it."""
    return slice(None, None, -(-vocabulary // MOST_COLUMNS))


def request_number(name: str) -> int:
    """vLLM appends to the name that a request was given."""
    return int(name.partition("-")[0])


def accepted_by_position(completions: list[Completion], positions: int) -> tuple[int, list[int]]:
    """The steps that verified drafts, and in how many of them each position was accepted."""
    counts = [accepted for completion in completions for _, accepted in completion.steps]
    return len(counts), [sum(count > at for count in counts) for at in range(positions)]
