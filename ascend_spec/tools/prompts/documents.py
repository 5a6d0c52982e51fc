"""The outer layouts that JSON and YAML files share."""

from collections.abc import Iterator

from ascend_spec.observe.runs import CouldNotRun

Placed = Iterator[tuple[str, object]]  # each record, after its place in the file
_SHARED_FIELDS = ("system", "tools", "chat_template_kwargs")


def _is_message(item: object) -> bool:
    keys = {str(key).lower() for key in item} if isinstance(item, dict) else set()
    return bool(keys & {"role", "from"} and keys & {"content", "value"})


def list_records(items: Placed) -> Placed:
    """A list holds records, unless it is the messages of one conversation."""
    for place, first in items:
        if _is_message(first):
            yield place, [first, *(item for _, item in items)]
        else:
            yield place, first
            yield from items


def object_records(place: str, members: Iterator[tuple[str, object]]) -> Placed:
    """An object is one record, unless a member's value is a stream: the list of `prompts`."""
    record: dict[str, object] = {}
    is_wrapper = False
    for key, value in members:
        if isinstance(value, Iterator):
            is_wrapper = True
            shared = {k: each for k, each in record.items() if k.lower() in _SHARED_FIELDS}
            for at, item in list_records(value):
                own = item if isinstance(item, dict) else {"prompt": item}
                yield at, shared | own if shared and item else item
        elif is_wrapper and value and key.lower() in _SHARED_FIELDS:
            raise CouldNotRun(f"{place}: {key!r} comes after the list of prompts. Put it first.")
        else:
            record[key] = value
    if not is_wrapper:
        yield place, record
