"""Makes a prompt of a record, in the shapes that logs and data sets come in."""

import re
from typing import TypeGuard

from ascend_spec.observe.runs import CouldNotRun, Message, Prompt
from ascend_spec.tools.prompts.messages import as_json, as_text, decoded, message_of, tools_of
from ascend_spec.tools.prompts.source import note

# The first that a record has is its prompt. Stored baselines depend on this order.
_FIRST_FIELDS = ("messages", "conversations", "turns", "prompt", "text")
_LATER_FIELDS = ("conversation", "instruction", "question", "query", "problem", "input")
_CHAT_FIELDS = ("messages", "conversations", "turns", "conversation")
_SYSTEM_FIELDS = ("system", "system_prompt", "instructions")
_MATERIAL = ("input", "context")  # what a lone message is about
_LIST = re.compile(r"""\s*\[\s*[{"'\]]""")
OTHER_FIELDS = (*_SYSTEM_FIELDS, *_MATERIAL, "tools", "chat_template_kwargs")


def folded(name: object) -> str:
    return str(name).strip().lower()


def prompt_fields(field: str | None) -> tuple[str, ...]:
    return (folded(field),) if field else _FIRST_FIELDS + _LATER_FIELDS


def text_fields(field: str | None) -> set[str]:
    """Those whose words reach the model."""
    return {*prompt_fields(field), *_SYSTEM_FIELDS, *_MATERIAL, "content", "value", "text"}


def _is_strings(value: object) -> TypeGuard[list[str]]:
    return isinstance(value, list) and bool(value) and all(isinstance(each, str) for each in value)


def _is_blank(value: object) -> bool:
    return not value.strip() if isinstance(value, str) else value in (None, [], {})


def _by_folded_name(record: dict[str, object]) -> dict[str, object]:
    """Of `Prompt` and `prompt`, the second wins."""
    return {folded(name): record.get(folded(name), value) for name, value in record.items()}


def _messages(value: object, place: str) -> list[Message]:
    if _is_strings(value):
        value = value[0]  # MT-Bench: a later turn answers the model, so only the first stands alone
    turns = value if isinstance(value, list) else [{"role": "user", "content": value}]
    messages = [message_of(turn, place) for turn in turns]
    while messages and messages[-1]["role"] not in ("user", "tool"):  # the model writes the answer
        messages.pop()
    if messages and messages[-1]["role"] == "user" and _is_blank(messages[-1]["content"]):
        return []
    return messages


def _content(fields: dict[str, object], name: str, place: str, alone: bool) -> object:
    """`alone` leaves out the material, as the user has named the one field to read."""
    value = fields[name]
    if name in _CHAT_FIELDS:
        is_json = isinstance(value, str) and _LIST.match(value)
        return decoded(value, f"{place}, {name}") if is_json else value
    if _is_strings(value) and len(value) > 1:
        raise CouldNotRun(
            f"{place}: it has a list of {len(value)} texts, which may be several prompts or the "
            "turns of one chat. Give each prompt a record, or put the list under `turns`."
        )
    is_lone_message = isinstance(value, str) and not alone and not _is_blank(value)
    return (
        _with_material(fields, name, place) if name == "instruction" or is_lone_message else value
    )


def _with_material(fields: dict[str, object], name: str, place: str) -> str:
    own = as_text(fields[name], place)
    given = [each for each in _MATERIAL if each != name and not _is_blank(fields.get(each))]
    material = [as_text(fields[each], f"{place}, {each}") for each in given]
    if name != "instruction":  # such as Alpaca's `text`, it may quote them already
        material = [part for part in material if part not in own]
    return "\n\n".join(part for part in (own, *material) if not _is_blank(part))


def _template_options(fields: dict[str, object], place: str) -> dict[str, object]:
    place = f"{place}, chat_template_kwargs"
    kwargs = decoded(fields.get("chat_template_kwargs"), place) or {}
    if not isinstance(kwargs, dict):
        raise CouldNotRun(f"{place}: it must be an object, not {kwargs!r:.40}.")
    if refused := sorted(kwargs.keys() & {"chat_template", "tokenize"}):
        raise CouldNotRun(f"{place}: a record may not set {refused[0]}.")
    return kwargs


def _category(record: dict[str, object]) -> str:
    value = _by_folded_name(record).get("category")
    return "" if _is_blank(value) else str(value).strip()


class Records:
    """Reads the records of one file."""

    def __init__(self, field: str | None) -> None:
        self._field, self._wanted = field, prompt_fields(field)
        self._has_told_choice = False

    def _fields(self, record: dict[str, object]) -> dict[str, object]:
        fields = _by_folded_name(record)
        if isinstance(body := fields.get("body"), dict) and not fields.keys() & self._wanted:
            return _by_folded_name(body)  # a line of an OpenAI batch
        return fields

    def _choose(self, fields: dict[str, object], place: str) -> str | None:
        present = [name for name in self._wanted if name in fields]
        if not present and not all(map(_is_blank, fields.values())):
            raise CouldNotRun(
                f"{place}: it has {list(fields)!r:.300}, but none of {list(self._wanted)}. Name "
                "the prompt's field with --prompts-field."
            )
        if not (given := [name for name in present if fields[name] is not None]):
            return None
        chosen, *others = given
        if (others := [n for n in others if n != "input"]) and not self._has_told_choice:
            note(f"{place}: {chosen!r} is read, not {others[0]!r}. --prompts-field chooses.")
            self._has_told_choice = True
        return chosen

    def prompt(self, record: object, place: str) -> Prompt | None:
        """None for a record that asks nothing."""
        if not isinstance(record, dict):
            if self._field and not _is_blank(record):
                raise CouldNotRun(f"{place}: it has no fields, but --prompts-field names one.")
            record = {self._wanted[0] if self._field else "prompt": record}
        fields = self._fields(record)
        name = self._choose(fields, place)
        if not name:
            return None
        if not (messages := _messages(_content(fields, name, place, bool(self._field)), place)):
            return None
        sources = ("system",) if name in _FIRST_FIELDS else _SYSTEM_FIELDS
        systems = [fields.get(each) for each in sources if each != name]
        system = next((as_text(each, place) for each in systems if not _is_blank(each)), None)
        opening: Message = {"role": "system", "content": system}
        has_system_field = system is not None and messages[0] != opening
        prompt = Prompt(
            [opening, *messages] if has_system_field else messages,
            place,
            tools_of(fields.get("tools"), place),
            _template_options(fields, place),
            _category(record),
        )
        as_json(prompt.request, place)
        return prompt
