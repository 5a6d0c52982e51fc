"""Reads `--prompts`: plain text, JSON Lines or JSON, in the shapes that data sets come in."""

import codecs
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ascend_spec.observe.runs import CouldNotRun, Message, Prompt
from ascend_spec.tools.prompts.builtin import builtin_prompts

MOST_MIB = 64
_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),  # before UTF-16's, with which it starts
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]
_ROLES = {"human": "user", "gpt": "assistant", "chatgpt": "assistant", "bot": "assistant"}
_ROLES |= {role: role for role in ("user", "assistant", "system", "developer")}
_KEYS = ("messages", "conversations", "turns", "prompt", "text")


def load_prompts(path: Path | None, limit: int | None) -> list[Prompt]:
    if path is None:
        found = [
            _prompt(text, f"built-in prompt {n}") for n, text in enumerate(builtin_prompts(), 1)
        ]
    else:
        found = [_prompt(item, f"{path}, {place}") for place, item in _items(path, _decode(path))]
    if len(found) < (limit or 1):
        raise CouldNotRun(
            f"{path or 'The built-in set'} has {len(found)} prompts, not {limit or 1} or more."
        )
    return found[:limit]


def _decode(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MOST_MIB * 2**20 + 1)
    except OSError as error:
        raise CouldNotRun(f"cannot read {path}: {error.strerror}") from None
    if len(data) > MOST_MIB * 2**20:
        raise CouldNotRun(f"{path} is larger than {MOST_MIB} MiB: take a sample of it.")
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), "utf-8-sig")
    if encoding == "utf-8-sig" and 0 in data:  # UTF-16 with no mark: a newline has a zero byte
        encoding = "utf-16-be" if data[0::2].count(0) > data[1::2].count(0) else "utf-16-le"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].count(b"\n") + 1
        raise CouldNotRun(f"{path}, line {line}: not UTF-8 or UTF-16. Save it as UTF-8.") from None
    if "\0" in text:
        raise CouldNotRun(f"{path} is not text.")
    return re.sub("\r\n?", "\n", text)


def _parse(text: str) -> Any:
    """None, unless it is a JSON object or array."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict | list) else None


def _items(path: Path, text: str) -> Iterator[tuple[str, Any]]:
    lines = [(n, line.strip()) for n, line in enumerate(text.split("\n"), 1) if line.strip()]
    suffix, whole = path.suffix.lower(), _parse(text)
    one_a_line = suffix in (".jsonl", ".ndjson") or (len(lines) > 1 and _parse(lines[0][1]))
    if one_a_line and (whole is None or len(lines) == 1):
        yield from ((f"line {n}", _load(path, line, n)) for n, line in lines)
    elif lines and (whole is not None or suffix == ".json" or re.match(r'[\[\s]*\{\s*"', text)):
        document = _load(path, text, first_line=1)
        if isinstance(document, dict):
            document = document.get("prompts", [document])
        if not isinstance(document, list) or _is_conversation(document):
            document = [document]
        yield from ((f"item {n}", item) for n, item in enumerate(document, 1))
    else:
        yield from ((f"line {n}", line) for n, line in lines)


def _load(path: Path, text: str, first_line: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise CouldNotRun(f"{path}, line {line}: not JSON: {error.msg}.") from None


def _is_conversation(items: list[Any]) -> bool:
    return bool(items) and isinstance(items[0], dict) and bool(items[0].keys() & {"role", "from"})


def _prompt(item: Any, place: str) -> Prompt:
    if isinstance(item, dict):
        key = next((key for key in _KEYS if key in item), None)
        if key is None:
            raise CouldNotRun(f"{place}: it has {list(item)}, but none of {list(_KEYS)}.")
        item = item[key]
    if isinstance(item, list) and item and all(isinstance(turn, str) for turn in item):
        item = item[0]  # MT-Bench: a later turn answers the model, so only the first stands alone
    turns = item if isinstance(item, list) else [{"role": "user", "content": item}]
    messages = [_message(turn, place) for turn in turns]
    while messages and messages[-1]["role"] != "user":  # the model writes the last answer
        messages.pop()
    if not messages or not messages[-1]["content"].strip():
        raise CouldNotRun(f"{place}: it has no message from the user.")
    return Prompt(messages, place)


def _message(turn: Any, place: str) -> Message:
    if not isinstance(turn, dict):
        raise CouldNotRun(f"{place}: a message must be an object, not {turn!r:.40}.")
    role, content = turn.get("role", turn.get("from")), turn.get("content", turn.get("value"))
    if (known_role := _ROLES.get(str(role).strip().lower())) is None:
        raise CouldNotRun(f"{place}: the role {role!r} is none of {list(_ROLES)}.")
    if isinstance(content, list):
        parts = [part.get("text") if isinstance(part, dict) else part for part in content]
        content = "\n".join(parts) if all(isinstance(part, str) for part in parts) else content  # type: ignore[arg-type]
    if not isinstance(content, str) or re.search("[\ud800-\udfff]", content):
        raise CouldNotRun(f"{place}: a message must be text, not {content!r:.40}.")
    return {"role": known_role, "content": content}
