"""Every way to write the same prompts reads the same, and a bad one is named."""

import csv
import gzip
import io
import json
import os
import random
import sys
from argparse import Namespace
from pathlib import Path

import pyarrow
import pytest
import yaml
from pyarrow import parquet

from ascend_spec.observe.runs import CouldNotRun, Launch
from ascend_spec.tools import engines
from ascend_spec.tools.accept.baseline import Work, read_baseline
from ascend_spec.tools.prompts import json_files, limits, source
from ascend_spec.tools.prompts.load import load_prompts
from ascend_spec.tools.server import Server
from tests.tools.drafts import load as load_pair
from tests.tools.drafts import save
from tests.tools.fake_server import fake_server

HERE = Path(__file__).parent
TEXTS = ["[1] Name a <b>bird</b>.", "写一首诗\u2028🙂", "مرحبا"]
CELLS = ['Say "hi", then; stop\t|', "Two\n\nlines ", "007", "=1+1", "no", "请解释量子计算的原理。"]


def user(text):
    return {"role": "user", "content": text}


SHAPES = {
    "strings": lambda text: text,
    "prompt": lambda text: {"id": 1, "Prompt": text},
    "question": lambda text: {"question": text, "answer": "No."},
    "alpaca": lambda text: {"instruction": text, "input": "", "output": "No."},
    "messages": lambda text: {"messages": [user(text)]},
    "parts": lambda text: [user([{"type": "text", "text": text}])],
    "batch": lambda text: {"custom_id": "a", "body": {"model": "m", "messages": [user(text)]}},
    "sharegpt": lambda text: {
        "conversations": [{"from": "human", "value": text}, {"from": "gpt", "value": "No."}]
    },
    "mt-bench": lambda text: {"question_id": 81, "turns": [text, "Now shorter."]},
}


def load(path, limit=None, field=None, encoding=None, **options):
    args = Namespace(prompts=path, prompts_field=field, prompts_encoding=encoding)
    return load_prompts(args, limit, **options)


@pytest.fixture
def read(tmp_path):
    def write_and_load(name, content, **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return load(tmp_path / name, **options)

    return write_and_load


def texts(prompts):
    return [prompt.bare_text for prompt in prompts]


def as_lines(items):
    return "\n \n".join(json.dumps(item, ensure_ascii=False) for item in items)


def as_table(rows, separator=","):
    csv.writer(out := io.StringIO(), delimiter=separator).writerows(rows)
    return out.getvalue()


def as_parquet(rows):
    parquet.write_table(pyarrow.Table.from_pylist(rows), out := io.BytesIO())
    return out.getvalue()


def files():
    yield "p.txt", "\n\n".join(TEXTS) + "\n"
    yield "p.csv", "\n".join(["Prompt", *TEXTS])
    yield "headless.csv", "\n".join(TEXTS)
    for name, shape in SHAPES.items():
        items = [shape(text) for text in TEXTS]
        yield f"{name}.json", json.dumps(items, ensure_ascii=False, indent=1)
        yield f"{name}-wrapped.json", json.dumps({"name": "mine", "prompts": items, "n": 3})
        yield f"{name}-array.jsonl", json.dumps(items, indent=1)
        yield f"{name}.jsonl", as_lines(items)
        yield f"{name}.yaml", yaml.safe_dump(items)


@pytest.mark.parametrize(
    ("encoding", "newline"),
    [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-16", "\r")],
)
def test_every_form_gives_the_same_prompts(read, encoding, newline):
    for name, text in files():
        data = text.replace("\n", newline).encode(encoding)
        assert texts(read(name, data)) == TEXTS, name
        assert texts(read(f"{name}.GZ", gzip.compress(data))) == TEXTS, name


@pytest.mark.parametrize("shape", ["prompt", "alpaca", "batch", "sharegpt", "mt-bench"])
def test_parquet_gives_them_too(read, shape):
    assert texts(read("p", as_parquet([SHAPES[shape](text) for text in CELLS]))) == CELLS


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("top", [[], [["Prompt"], []], [["Our traffic", "", ""], ["", "", ""]]])
def test_a_table_is_read_as_spreadsheets_save_it(read, capsys, separator, top):
    header, rows = ["id", " QUESTION", "kind"], [[1, text, "text"] for text in CELLS]
    table = as_table([*top, header, *rows[:2], [], ["", "", ""], header, *rows[2:]], separator)
    assert texts(read("p.csv", table)) == CELLS
    assert "empty records skipped: 1" in capsys.readouterr().err
    excel_text = as_table([*top, header, *rows], separator).encode("utf-16")
    assert texts(read("p.txt", excel_text)) == CELLS


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("p.csv", 'prompt\nHello, you\n"Bye, you"\n', ["Hello, you", "Bye, you"]),
        ("p.csv", 'id, prompt\n1, "Hello, you"\n', ["Hello, you"]),
        ("p.csv", "instruction,input\nAdd.,1 2\n", ["Add.\n\n1 2"]),
        ("p.txt", "Hi, question\nAnd more\n", ["Hi, question", "And more"]),
        ("p.txt", "- Name a bird.\n[1]\n", ["- Name a bird.", "[1]"]),
        (
            "p.yml",
            "prompts:\n- no\n- 007\n- 1:30\n- 2024-01-01\n",
            ["no", "007", "1:30", "2024-01-01"],
        ),
        ("p.yml", "---\n- &a {prompt: x}\n- {<<: *a, id: 1}\n---\nprompt: y\n", ["x", "x", "y"]),
        ("p.json", '{\n"prompt": "a", "score": NaN}\n{\n"prompt": "b"}', ["a", "b"]),
        ("p.jsonl", '{"question": "a", "text": "b"}', ["b"]),
        ("p.jsonl", '{"question": "Who?", "context": "Zoë came."}', ["Who?\n\nZoë came."]),
        ("p.csv", "context,input\nZoë came.,Who?\n", ["Who?\n\nZoë came."]),
        ("p.jsonl", '{"text": "Add 1 2.", "input": "1 2"}', ["Add 1 2."]),
        ("p.jsonl", '{"prompt": ["a"]}', ["a"]),
        ("p.txt", "Text, translate it\nHello, you\n", ["Text, translate it", "Hello, you"]),
        ("p.txt", "id, prompt\n1, Hello\n", ["Hello"]),
        (
            "p.yaml",
            "# mine\n- 'Fix #4' # hard\n- C# or F#\n# more\n"
            "- id: 1 # x\n  Prompt: a\n- question: b",
            ["Fix #4", "C# or F#", "a", "b"],
        ),
    ],
)
def test_typed_files_keep_their_text(read, name, content, expected):
    assert texts(read(name, content)) == expected


def test_a_text_file_that_may_be_a_table_says_how_it_is_read(read, capsys):
    read("p.txt", "\nText, please translate it\nHello, how are you\n")
    assert "p.txt, line 2 is read as a prompt" in capsys.readouterr().err


def test_a_flag_names_the_field(read):
    assert texts(read("p.yaml", "- Question: why?", field="question")) == ["why?"]
    assert texts(read("p.csv", "question,context\na,b", field="question")) == ["a"]
    rows = [{"Frage": text, "text": "other"} for text in CELLS]
    table = as_table([rows[0], *(row.values() for row in rows)])
    for name, content in ("p.csv", table), ("p.jsonl", as_lines(rows)), ("p", as_parquet(rows)):
        assert texts(read(name, content, field="frage")) == CELLS
    with pytest.raises(CouldNotRun, match="line 1: it has no fields"):
        read("p.txt", "Hello", field="frage")


def test_valid_utf_8_is_never_misread(read):
    pieces = [*"写一首诗。鲁迅饕餮é?!+=1a🙂∀", "\x1b[0m", "Привет", "coding: gbk"]
    chosen = random.Random(0)
    for _ in range(100):
        text = "".join(chosen.choices(pieces, k=chosen.randint(1, 6)))
        assert texts(read("p.txt", text + "\n")) == [text]


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("gbk", "请解释量子计算的原理。"),
        ("cp1252", "Où est le café préféré de Zoë?"),
        ("big5", "請寫一首關於春天的詩。"),
        ("shift_jis", "東京について教えてください。"),
        ("cp1251", "Привет, как дела?"),
        ("cp874", "ช่วยเขียนบทกวีเกี่ยวกับฤดูฝนให้หน่อย"),
    ],
)
@pytest.mark.parametrize("head", [2**20, 256])
def test_other_encodings_are_read_and_named(read, monkeypatch, capsys, encoding, text, head):
    monkeypatch.setattr(source, "HEAD_BYTES", head)
    assert texts(read("p.txt", (f"{text}\n" * 30).encode(encoding))) == [text] * 30
    assert "is read as" in capsys.readouterr().err


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32"])
def test_wide_encodings_that_no_browser_finds_need_the_flag(read, encoding):
    data = "请解释 DNA。\n".encode(encoding)
    with pytest.raises(CouldNotRun, match="--prompts-encoding"):
        read("p.txt", data)
    assert texts(read("p.txt", data, encoding=encoding)) == ["请解释 DNA。"]


def test_a_flag_names_the_encoding(read):
    assert texts(read("p.txt", "請寫一首詩".encode("big5"), encoding="big5")) == ["請寫一首詩"]
    with pytest.raises(CouldNotRun, match="line 2: not valid utf-8"):
        read("p.txt", b"a\ncaf\xe9\n", encoding="utf-8")
    with pytest.raises(CouldNotRun, match="klingon is not a known encoding"):
        read("p.txt", "a", encoding="klingon")


def test_json_may_be_cut_anywhere(read, monkeypatch):
    items = [{"n": -1.5e-7, "ok": False, "prompt": text} for text in TEXTS + CELLS]
    for size in range(1, 40):
        monkeypatch.setattr(json_files, "_CHUNK", size)
        assert texts(read("p.json", json.dumps(items, indent=1))) == TEXTS + CELLS


@pytest.mark.parametrize(
    ("name", "start", "record"),
    [
        ("p.txt", "", "你好\n"),
        ("p.csv", "id,prompt\n", "1,你好\n"),
        ("p.jsonl", "", '{"prompt": "你好"}\n'),
        ("p.json", '{"prompts": [', '"你好",'),
        ("p.yaml", "prompts:\n", "- 你好\n"),
    ],
)
def test_a_limit_leaves_the_rest_unread(tmp_path, monkeypatch, name, start, record):
    monkeypatch.setattr(source, "HEAD_BYTES", 2**12)
    (tmp_path / name).write_text(start + record * 30_000, encoding="utf-8")
    os.truncate(tmp_path / name, 2**30)  # zero bytes, which would be refused
    assert texts(load(tmp_path / name, 3)) == ["你好"] * 3


def test_a_pipe_is_read_and_fewer_may_do():
    out, into = os.pipe()
    with open(out), open(into, "wb") as pipe:
        pipe.write(gzip.compress(b"id,prompt\n1,a\n2,b\n"))
        pipe.close()
        assert texts(load(Path(f"/dev/fd/{out}"), 64, or_fewer=True)) == ["a", "b"]


def test_empty_records_are_skipped_and_counted(read, capsys):
    answer = {"conversations": [{"from": "gpt", "value": "No."}]}
    empties = [{"id": "x", "conversations": []}, answer, {"prompt": None}, " ", {}, None, []]
    assert texts(read("p.json", json.dumps(["a", *empties, "b"]), limit=2)) == ["a", "b"]
    assert "empty records skipped: 7. The first is at" in capsys.readouterr().err


def test_a_conversation_keeps_its_earlier_turns(read):
    turns = [{"role": role, "content": role} for role in ("system", "user", "assistant", "user")]
    assert [prompt.messages for prompt in read("p", json.dumps(turns))] == [turns]


WEATHER = {"name": "weather", "description": "Look up.", "parameters": {"type": "object"}}
CALL = {"name": "weather", "arguments": '{"city": "北京"}'}
AGENT = {
    "system": "Be brief.",
    "tools": [{"type": "function", "function": WEATHER}],
    "chat_template_kwargs": {"enable_thinking": False},
    "messages": [
        user("Rain?"),
        {
            "role": "assistant",
            "content": None,
            "tool_calls": [{"id": "call_0", "type": "function", "function": CALL}],
        },
        {"role": "tool", "content": "Dry."},
        {"role": "assistant", "content": "No."},
    ],
}
AGENT_REQUEST = {key: AGENT[key] for key in ("tools", "chat_template_kwargs")} | {
    "messages": [
        {"role": "system", "content": "Be brief."},
        user("Rain?"),
        AGENT["messages"][1] | {"content": ""},
        AGENT["messages"][2],
    ]
}


def test_tools_and_the_like_are_kept_in_every_format(read):
    cells = [each if isinstance(each, str) else json.dumps(each) for each in AGENT.values()]
    turns = [("human", "Rain?"), ("function_call", json.dumps(CALL)), ("observation", "Dry.")]
    sharegpt = AGENT | {"tools": json.dumps([WEATHER]), "messages": None}
    sharegpt["conversations"] = [{"from": role, "value": value} for role, value in turns]
    for name, content in {
        "p.jsonl": json.dumps({"body": AGENT}),
        "p.json": json.dumps([sharegpt]),
        "p.yaml": yaml.safe_dump(AGENT),
        "p.csv": as_table([AGENT, cells]),
        "p.parquet": as_parquet([AGENT]),
    }.items():
        assert [prompt.request for prompt in read(name, content)] == [AGENT_REQUEST], name


def test_fields_above_a_list_of_prompts_hold_for_each(read):
    found = read("p.yaml", "system: all\nprompts:\n- a\n- {prompt: b, system: own}")
    contents = [[message["content"] for message in prompt.messages] for prompt in found]
    assert contents == [["all", "a"], ["own", "b"]]


def test_they_reach_the_chat_template(read, pair, tmp_path):
    from tokenizers import Tokenizer, models
    from transformers import PreTrainedTokenizerFast

    call = '{"arguments": {"city": "北京"}, "name": "weather"}'
    words = {"?": 0, f"Be brief.|weather|False|{call}|Dry.": 1}
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.WordLevel(words, "?")))
    tokenizer.chat_template = (
        "{{ messages[0].content }}|{{ tools[0].function.name }}|{{ enable_thinking }}|"
        "{{ messages[2].tool_calls[0].function | tojson }}|{{ messages[3].content }}"
    )
    tokenizer.save_pretrained(target := save(tmp_path / "target", load_pair(pair[0])[0], {}))
    launch, prompts = Launch(str(target), str(pair[1])), read("p.json", json.dumps(AGENT))
    assert engines.prepare(launch, prompts, max_tokens=1).prompts == [[1]]


@pytest.mark.slow
def test_a_model_whose_template_is_in_vllms_code_still_gets_a_chat(read, pair):
    launch = Launch(*map(str, pair), flags=("--tokenizer-mode", "deepseek_v32"))
    (ids,) = engines.prepare(launch, read("p.txt", "Hi"), max_tokens=1).prompts
    assert len(ids) > len("<|User|>Hi<|Assistant|>")  # the tiny tokenizer has a token a byte


def test_they_reach_a_server(read):
    with fake_server() as fake:
        Server(fake.url, "prod").encode(read("p.json", json.dumps(AGENT))[0], max_tokens=1)
    assert fake.bodies == [{"model": "prod"} | AGENT_REQUEST]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("p.jsonl", '{"category": "math ", "turns": ["a"]}\n{"prompt": "b"}'),
        ("p.csv", "Category,Prompt\nmath,a\n,b\n"),
    ],
)
def test_a_records_category_is_kept(read, name, content):
    assert [prompt.category for prompt in read(name, content)] == ["math", ""]


ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("p.jsonl", '{"prompt": "a"}\n\n{"prompt": "b"\n', "line 3: not JSON"),
        ("p.txt", '{"prompt": "a"}\n{"prompt": b}\n', "line 2: not JSON"),
        ("p.txt", '{"prompt": a}\n{"prompt": "b"}\n', "line 1: not JSON"),
        ("p.json", '[\n"a",\n]', "line 3: not JSON"),
        ("p.json", '[\n"a"\n"b"]', "line 3: not JSON: Expecting ','"),
        ("p.json", '["a",\n{"ask": "b"}]', "line 2, item 2: it has .'ask'., but none of"),
        ("p.json", '{"prompts": ["a"], "system": "b"}', "'system' comes after"),
        ("p.json", '["a", 7]', "item 2: a message must be text"),
        ("p.json", '["\\ud800"]', "item 1: not text"),
        ("p.json", '[[{"role": "robot", "content": "a"}]]', "item 1: the role 'robot'"),
        ("p.json", json.dumps([user([{"type": "image_url"}])]), "the part .*image_url"),
        ("p.json", '{"prompt": "a", "tools": [7]}', "a tool must be a function"),
        ("p.json", '{"prompt": "a", "chat_template_kwargs": {"tokenize": 1}}', "not set tokenize"),
        ("p.csv", "id,prompt\n1,a\n2,b, c\n", "line 3: it has 3 cells, but the header has 2"),
        ("p.csv", 'id,prompt\n1,"a\n2,b\n', "line 2: a quoted cell does not end"),
        ("p.csv", "\nid,ask,kind\n1,a,question\n2,b,c\n", "line 2: .*--prompts-field"),
        ("p.csv", "Frage\nWarum ist das so?\n", "line 1: .*--prompts-field"),
        ("p.csv", "prompt,Prompt\na,b\n", "line 1: two columns"),
        ("p.yaml", "- a\n- b: c: d\n", "line 2: not YAML"),
        ("p.yaml", "- a\n- Fix issue #42 in the parser\n", "line 2: .*`#` on as a comment"),
        ("p.yaml", "- role: user\n  content: What is # for?\n", "line 2: .* as a comment"),
        ("p.yaml", "- prompt:\xa0a\n", "line 1: .*no-break space"),
        ("p.yaml", "- !important thing\n", "line 1: .*`!important` as a tag"),
        ("p.yaml", "prompts:\n- &str or String?\n", "line 2: .*`&str` as an anchor"),
        ("p.yaml", "- a\n- Question: why?\n", "line 2: `Question:` may begin the prompt"),
        ("p.yaml", "- [red, green]\n", "line 1: it has a list of 2 texts"),
        ("p.jsonl", '"a"\n{"prompt": ["b", "c"]}', "line 2: it has a list of 2 texts"),
        ("p.jsonl", '{"question": "a", "context": {"b": 1}}', "context: a message must be text"),
        # These are not whole, so a limit that came after the parser would not be reached.
        ("p.jsonl", '"a"\n[' + "{}," * 10_001, "line 2: .* limit of 10,000 values"),
        ("p.json", '["a",\n[' + '"",' * 10_001, "line 2: .* limit of 10,000 values"),
        ("p.csv", "id,prompt\n" + "," * 10_001 + '"', "line 2: .* limit of 10,000 values"),
        ("p.yaml", "Hello\n", "not a YAML list"),
        ("p.xlsx", b"PK\x03\x04", "is a workbook"),
        ("p.xml", "<p>a</p>", "files are not read"),
        ("p.parquet", "PAR1 and no more", "as Parquet"),
        ("p.gz", gzip.compress(b"a\n")[:-6], "ended before"),
        ("p.txt", "\n\n", "has 0 prompts"),
        ("p.csv", "", "has 0 prompts"),
        ("p.json", "[" * 50_000, "line 1: .* limit of 100 levels"),
        ("p.jsonl", '"a"\n' + "[" * 200 + "]" * 200, "line 2: .* limit of 100 levels"),
        ("p.yaml", "[" * 200, "line 1: .* limit of 100 levels"),
        ("p.yaml", ALIASES, "limit of 10,000 values"),
        ("p.json", '{"id": ' + "9" * 5000, "line 1: .* limit of 4,300 digits"),
        ("p.txt", "a\n" + "a" * 100_001, "line 2: .* limit of 100,000 characters"),
        ("p.json", '["a",\n"' + "a" * 100_001, "line 2: .* limit of 100,000 characters"),
        ("p.csv", 'prompt\n"' + "a\n" * 50_001, "line 2: .* limit of 100,000 characters"),
        ("p.yaml", "- " + "a" * 30_000, "line 1: .* limit of 20,000 characters"),
        ("p.gz", gzip.compress(b"\n" * 2**22), "limit of 300 times its size"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_bad_file_names_the_place_and_the_cause(read, monkeypatch, name, content, message):
    monkeypatch.setattr(limits, "RECORD_CHARACTERS", 100_000)
    monkeypatch.setattr(limits, "YAML_RECORD_CHARACTERS", 20_000)
    monkeypatch.setattr(limits, "RECORD_VALUES", 10_000)
    with pytest.raises(CouldNotRun, match=f"{name}.*{message}"):
        read(name, content)


def test_commas_within_json_text_are_no_values(read, monkeypatch):
    monkeypatch.setattr(limits, "RECORD_VALUES", 10)
    text = 'a, "b", ' * 20
    assert texts(read("p.json", json.dumps([text]))) == [text]


def test_parquet_names_its_extra(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(CouldNotRun, match=r"ascend-spec\[parquet\]"):
        read("p.parquet", "")


def test_the_built_in_prompts_are_those_of_stored_baselines():
    found = load(None)
    assert len({prompt.bare_text for prompt in found}) == 1024
    assert Work.of("any", 3, 128, found).prompts_sha256.startswith("0c11c94cd261b51b")
    for path in HERE / "baseline-version-1.json", HERE.parents[1] / "demo/draft/baseline.json":
        stored = read_baseline(path).work
        assert Work.of(stored.model, stored.k, stored.max_tokens, found[: stored.prompts]) == stored


@pytest.mark.parametrize("field", ["system", "tools", "chat_template_kwargs"])
def test_a_baseline_without_a_field_is_of_other_prompts(read, field):
    path = HERE / "baseline-version-1.json"
    records = [{"prompt": text, field: AGENT[field]} for text in texts(load(None, 32))]
    prompts = read("p.jsonl", as_lines(records))
    work, old = Work.of("target", 3, 16, prompts), read_baseline(path)
    with pytest.raises(CouldNotRun, match="prompts"):
        old.check_comparable(work, path)
    old.model_copy(update={"work": work}).check_comparable(work, path)
