"""What a client sees of an answer, and whether two answers are the same."""

import json
import math
from dataclasses import dataclass

# These name one response or one server. The ranks of two nearly equal logprobs can swap.
INCIDENTAL = {"id", "item_id", "call_id", "request_id", "created", "created_at"}
INCIDENTAL |= {"system_fingerprint", "signature", "rank"}
# These tell of other requests.
INCIDENTAL |= {"cached_tokens", "cache_write_tokens", "cached_tokens_per_turn"}
TOLERANCE = 1e-3
RULED_OUT = -9999.0  # how a logprob of minus infinity is written


@dataclass
class Answer:
    status: int
    events: list  # of a stream, or else the one body

    @classmethod
    def parse(cls, status, texts):
        events = [json.loads(text, object_hook=_essentials) for text in texts]
        errors = [event["error"] for event in events if event.get("error")]
        return cls(errors[0].get("code", 500) if errors else status, events)

    def choices(self):
        return {choice["index"] for event in self.events for choice in event.get("choices", ())}

    def by_choice(self):
        """A stream's choices are interleaved as they happen to run."""
        streams = {}
        for event in self.events:
            first, *_ = event.get("choices") or [{}]
            streams.setdefault(first.get("index"), []).append(event)
        return streams


def _essentials(fields):
    kept = {name: value for name, value in fields.items() if name not in INCIDENTAL}
    if tops := kept.get("top_logprobs"):
        kept["top_logprobs"] = tops if isinstance(tops, int) else _possible(tops)
    return kept


def _possible(tops):
    """A mask leaves open which of the tokens that it rules out are listed."""
    if tops[0] and "logprob" in tops[0]:
        return [top for top in tops if top["logprob"] > RULED_OUT]
    return [top and {token: p for token, p in top.items() if p > RULED_OUT} for top in tops]


def difference(answer, recorded, is_cut=False):
    """Where they first differ, or None. A stream that was cut is held to the record's start."""
    if answer.status != recorded.status:
        return f"HTTP {answer.status}: {answer.events[-1:]}"
    own, wanted = answer.by_choice(), recorded.by_choice()
    if is_cut:
        wanted = {index: wanted.get(index, [])[: len(events)] for index, events in own.items()}
    return next(_differences(own, wanted, "choice"), None)


def _differences(own, wanted, path):
    if isinstance(own, dict) and isinstance(wanted, dict) and own.keys() == wanted.keys():
        for key in own:
            yield from _differences(own[key], wanted[key], f"{path}.{key}")
    elif isinstance(own, list) and isinstance(wanted, list):
        for index, pair in enumerate(zip(own, wanted, strict=False)):
            yield from _differences(*pair, f"{path}[{index}]")
        if len(own) != len(wanted):
            yield f"{path} has {len(own)} items, not {len(wanted)}"
    elif isinstance(own, float) and isinstance(wanted, float):
        if not math.isclose(own, wanted, abs_tol=TOLERANCE):
            yield f"{path} is {own}, not {wanted}"
    elif own != wanted:
        yield f"{path} is {own!r:.300}, not {wanted!r:.300}"
