"""Every way to write the same prompts reads the same, and a bad one is named."""

import json

import pytest

from ascend_spec.observe.runs import CouldNotRun
from ascend_spec.tools.accept.baseline import Work
from ascend_spec.tools.prompts import load as prompts
from ascend_spec.tools.prompts.load import load_prompts

TEXTS = ["[1] Name a <b>bird</b>.", "写一首诗\u2028🙂", "مرحبا"]
SHAPES = {
    "strings": lambda text: text,
    "prompt": lambda text: {"id": 1, "prompt": text},
    "messages": lambda text: {"messages": [{"role": "user", "content": text}]},
    "parts": lambda text: [{"role": "user", "content": [{"type": "text", "text": text}]}],
    "sharegpt": lambda text: {
        "conversations": [{"from": "human", "value": text}, {"from": "gpt", "value": "No."}]
    },
    "mt-bench": lambda text: {"question_id": 81, "turns": [text, "Now shorter."]},
}


def files():
    yield "p.txt", "\n\n".join(TEXTS) + "\n"
    for name, shape in SHAPES.items():
        items = [shape(text) for text in TEXTS]
        yield f"{name}.json", json.dumps(items, ensure_ascii=False, indent=1)
        yield f"{name}-array.jsonl", json.dumps(items, indent=1)
        yield f"{name}.jsonl", "\n \n".join(json.dumps(item, ensure_ascii=False) for item in items)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-16-le"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_every_form_gives_the_same_prompts(tmp_path, encoding, newline):
    for name, text in files():
        (tmp_path / name).write_text(text, encoding=encoding, newline=newline)
        read = [prompt.messages for prompt in load_prompts(tmp_path / name, None)]
        assert read == [[{"role": "user", "content": text}] for text in TEXTS], name


def test_a_conversation_keeps_its_earlier_turns(tmp_path):
    turns = [{"role": role, "content": role} for role in ("system", "user", "assistant", "user")]
    (tmp_path / "p").write_text(json.dumps(turns))
    assert [prompt.messages for prompt in load_prompts(tmp_path / "p", None)] == [turns]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("p.jsonl", b'{"prompt": "a"}\n\n{"prompt": "b"\n', "line 3: not JSON"),
        ("p.txt", b'{"prompt": "a"}\n{"prompt": b}\n', "line 2: not JSON"),
        ("p.txt", b'{"prompt": a}\n{"prompt": "b"}\n', "line 1: not JSON"),
        ("p.json", b'[\n"a",\n]', "line [23]: not JSON"),
        ("p.json", b'["a", {"question": "b"}]', "item 2: it has .'question'., but none of"),
        ("p.json", b'["a", 7]', "item 2: a message must be text"),
        ("p.json", b'["a", " "]', "item 2: it has no message from the user"),
        ("p.json", b'[[{"role": "robot", "content": "a"}]]', "item 1: the role 'robot'"),
        ("p.txt", b"a\ncaf\xe9\n", "line 2: not UTF-8"),
        ("p.txt", b"\n\n", "has 0 prompts"),
        ("p.txt", b"a" * (2**20 + 1), "larger than 1 MiB"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_bad_file_names_the_place_and_the_cause(tmp_path, monkeypatch, name, content, message):
    monkeypatch.setattr(prompts, "MOST_MIB", 1)
    (tmp_path / name).write_bytes(content)
    with pytest.raises(CouldNotRun, match=f"{name}.*{message}"):
        load_prompts(tmp_path / name, None)


def test_the_built_in_prompts_are_those_of_stored_baselines():
    found = load_prompts(None, None)
    assert len({prompt.bare_text for prompt in found}) == 1024
    assert Work.of("any", 3, 128, found).prompts_sha256.startswith("0c11c94cd261b51b")
