"""Reads YAML, one record at a time."""

from collections.abc import Iterator

import yaml

from ascend_spec.observe.runs import CouldNotRun
from ascend_spec.tools.prompts import limits
from ascend_spec.tools.prompts.documents import Placed, list_records, object_records
from ascend_spec.tools.prompts.records import folded, prompt_fields, text_fields
from ascend_spec.tools.prompts.source import Text

_TAG = "tag:yaml.org,2002:"
_TYPED_FIELDS = ("tools", "tool_calls", "chat_template_kwargs")
_GLUED = "since a no-break space follows it"


class _BeforeAComment(yaml.Mark):
    pass


class _Loader(yaml.SafeLoader):
    """Outside `_TYPED_FIELDS`, a prompt such as `no`, `007` or `1:30` stays as it was typed."""

    def __init__(self, text: Text, field: str | None) -> None:
        self._field, self._text_fields = field, text_fields(field)
        self._text, self._unparsed, self._depth, self._typed = text, 0, 0, False
        super().__init__(self)

    def _place(self) -> str:
        return self._text.place(self.line + 1)

    def read(self, size: int = 4096) -> str:
        self._unparsed += len(chunk := self._text.read(size))
        if self._unparsed > limits.YAML_RECORD_CHARACTERS:
            raise limits.too_long(self._place(), limits.YAML_RECORD_CHARACTERS)
        return chunk

    def scan_plain(self) -> yaml.ScalarToken:
        """The parser drops comments, but it hands a token's marks on."""
        token = super().scan_plain()
        if self.peek() == "#" and self.line == token.end_mark.line:
            token.end_mark = _BeforeAComment(**vars(token.end_mark))
        return token

    def _check_text(self, event: yaml.ScalarEvent) -> None:
        """Of the next event. YAML would drop or misread these parts of an unquoted sentence."""
        has_tag = event.tag and not event.tag.startswith(_TAG)
        start, is_glued, _ = event.value.partition(":\N{NO-BREAK SPACE}")
        for applies, part in (
            (is_glued and folded(start) in self._text_fields, f"`{start}:` as text, {_GLUED}"),
            (isinstance(event.end_mark, _BeforeAComment), "all from the `#` on as a comment"),
            (has_tag, f"`{event.tag}` as a tag"),
            (event.anchor, f"`&{event.anchor}` as an anchor"),
        ):
            if applies and not event.style:
                raise CouldNotRun(f"{self._start()}: YAML takes {part}. Put the text in quotes.")

    def _check_record(self, node: yaml.Node, place: str) -> None:
        """`- Question: why?` may be a sentence. A field's name is seldom typed with a capital."""
        if not isinstance(node, yaml.MappingNode) or node.flow_style or len(node.value) != 1:
            return
        key, value = node.value[0]
        is_unquoted = all(isinstance(n, yaml.ScalarNode) and not n.style for n in (key, value))
        if not is_unquoted or self._field or key.value.islower():
            return
        if (name := folded(key.value)) in prompt_fields(None):
            raise CouldNotRun(
                f"{place}: `{key.value}:` may begin the prompt, or name a field. Put the whole "
                f"prompt in quotes, or give --prompts-field {name}."
            )

    def compose_node(self, parent: yaml.Node | None, index: object) -> yaml.Node:
        if self._depth > limits.DEPTH:
            raise limits.too_deep(self._place())
        outer = self._depth, self._typed
        self._depth += 1
        self._typed |= isinstance(index, yaml.ScalarNode) and index.value.lower() in _TYPED_FIELDS
        is_key = parent is not None and index is None
        is_text = not isinstance(index, yaml.ScalarNode) or folded(index.value) in self._text_fields
        if is_text and not is_key and not self._typed and self.check_event(yaml.ScalarEvent):
            self._check_text(self.peek_event())
        node = super().compose_node(parent, index)  # type: ignore[arg-type]
        kept = ("null", "bool", "int", "float") if self._typed else ("null",)
        if isinstance(node, yaml.ScalarNode) and node.tag.removeprefix(_TAG) not in kept:
            node.tag = _TAG + ("merge" if node.value == "<<" and index is None else "str")
        self._depth, self._typed = outer
        return node

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        """A merge copies its source's entries, so merges of merges would grow without end."""
        super().flatten_mapping(node)
        node.value = list({id(key): (key, value) for key, value in node.value}.values())

    def _start(self) -> str:
        return self._text.place(self.peek_event().start_mark.line + 1)

    def _value(self, key: yaml.Node | None = None) -> tuple[str, object]:
        place, self._unparsed = self._start(), 0
        try:
            node = self.compose_node(None, key)
            if key is None:
                self._check_record(node, place)
            return place, self.construct_document(node)
        except ValueError:
            raise CouldNotRun(
                f"{place}: a number is malformed, or over the limit of {limits.DIGITS:,} digits."
            ) from None

    def _sequence(self) -> Placed:
        self.get_event()
        while not self.check_event(yaml.SequenceEndEvent):
            yield self._value()
        self.get_event()

    def _mapping(self) -> Iterator[tuple[str, object]]:
        self.get_event()
        while not self.check_event(yaml.MappingEndEvent):
            key = str(self._value()[1])
            if key.lower() == "prompts" and self.check_event(yaml.SequenceStartEvent):
                yield key, self._sequence()
            else:
                yield key, self._value(yaml.ScalarNode(_TAG + "str", key))[1]
        self.get_event()

    def records(self) -> Placed:
        while self.check_event():
            if self.check_event(yaml.SequenceStartEvent):
                yield from list_records(self._sequence())
            elif self.check_event(yaml.MappingStartEvent):
                yield from object_records(self._start(), self._mapping())
            elif isinstance(event := self.get_event(), yaml.ScalarEvent) and event.value:
                place = self._text.place(self.line + 1)
                raise CouldNotRun(f"{place}: not a YAML list. Start each prompt with `- `.")


def read_yaml(text: Text, field: str | None) -> Placed:
    try:
        yield from _Loader(text, field).records()
    except yaml.MarkedYAMLError as error:
        place = text.place(error.problem_mark.line + 1 if error.problem_mark else 1)
        raise CouldNotRun(f"{place}: not YAML: {error.problem}.") from None
    except yaml.YAMLError as error:
        raise CouldNotRun(f"{text.path} is not YAML: {str(error).splitlines()[0]}.") from None
