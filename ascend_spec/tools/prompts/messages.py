"""Brings a chat's messages and tools into OpenAI's form."""

import json

from ascend_spec.observe.runs import CouldNotRun, Message
from ascend_spec.tools.prompts.json_files import parse

_ROLES = {role: role for role in ("user", "assistant", "system", "developer", "tool")}
_ROLES |= {"human": "user", "observation": "tool", "function": "tool"}
_ROLES |= dict.fromkeys(("gpt", "chatgpt", "bot", "function_call"), "assistant")


def decoded(value: object, place: str) -> object:
    """Tables, and some data sets, hold a list or an object as JSON in a string."""
    if not isinstance(value, str):
        return value
    return parse(value, place) if value.strip() else None


def as_text(content: object, place: str) -> str:
    """Parts are joined as vLLM joins them."""
    if isinstance(content, list):
        return "\n".join(_part(part, place) for part in content)
    if not isinstance(content, str | None):
        raise CouldNotRun(f"{place}: a message must be text, not {content!r:.40}.")
    return content or ""


def _part(part: object, place: str) -> str:
    text = part.get("text") if isinstance(part, dict) else part
    if not isinstance(text, str):
        raise CouldNotRun(f"{place}: a message must be text, but it has the part {part!r:.60}.")
    return text


def _function(item: object, what: str, place: str) -> dict[str, object]:
    function = item.get("function", item) if isinstance(item, dict) else None
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        raise CouldNotRun(f"{place}: {what} must be a function with a name, not {item!r:.60}.")
    return function


def _as_list(value: object) -> list[object]:
    return value if isinstance(value, list) else [value] if value else []


def tools_of(value: object, place: str) -> list[dict[str, object]]:
    """With the keys that vLLM's server gives a template, in its order."""
    tools: list[dict[str, object]] = []
    for item in _as_list(decoded(value, f"{place}, tools")):
        function = _function(item, "a tool", place)
        function = dict.fromkeys(("name", "description", "parameters")) | function
        function.pop("type", None)
        tools.append({"type": "function", "function": function})
    return tools


def _call(item: object, number: int, place: str) -> dict[str, object]:
    """In the order of vLLM's server too, since a template may print it whole."""
    function = _function(item, "a tool call", place)
    arguments = decoded(function.get("arguments"), f"{place}, arguments") or {}
    return {
        "id": (isinstance(item, dict) and item.get("id")) or f"call_{number}",
        "function": {"arguments": as_json(arguments, place), "name": function["name"]},
        "type": "function",
    }


def as_json(value: object, place: str) -> str:
    """Refuses what could not be sent to a server."""
    try:
        text = json.dumps(value, ensure_ascii=False, allow_nan=False)
        text.encode()
    except UnicodeEncodeError:
        raise CouldNotRun(f"{place}: not text: it has half of a surrogate pair.") from None
    except (TypeError, ValueError) as error:
        raise CouldNotRun(f"{place}: it cannot be sent as JSON: {error}.") from None
    return text


def message_of(turn: object, place: str) -> Message:
    if not isinstance(turn, dict):
        raise CouldNotRun(f"{place}: a message must be an object, not {turn!r:.40}.")
    turn = {str(key).strip().lower(): value for key, value in turn.items()}
    role, content = turn.get("role", turn.get("from")), turn.get("content", turn.get("value"))
    if (name := str(role).strip().lower()) not in _ROLES:
        raise CouldNotRun(f"{place}: the role {role!r:.40} is none of {list(_ROLES)}.")
    calls = turn.get("tool_calls") or turn.get("function_call")
    if name == "function_call":  # ShareGPT's way to write one
        content, calls = None, content
    message: Message = {"role": _ROLES[name], "content": as_text(content, place)}
    if calls := _as_list(decoded(calls, f"{place}, tool call")):
        message["tool_calls"] = [_call(call, number, place) for number, call in enumerate(calls)]
        if reasoning := turn.get("reasoning") or turn.get("reasoning_content"):
            message["reasoning"] = as_text(reasoning, place)
    if message["role"] == "tool":
        message |= {key: turn[key] for key in ("tool_call_id", "name") if turn.get(key)}
    return message
