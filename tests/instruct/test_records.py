"""Instruction files in the forms that people publish and save."""

import gzip
import json
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest

from fugaku_llm.config.instruct import InstructionSource
from fugaku_llm.corpus.instructions import fetch_instructions, resolve_instructions
from fugaku_llm.errors import UserError
from tests.corpus.sources.server import serving
from tests.instruct.support import dolly, planned, turns, write_rows

ROWS = [
    {"instruction": "山は、どこですか。", "input": "富士山は静岡にある。", "output": "静岡です。"},
    {
        "instruction": "川について教えてください。",
        "input": "",
        "output": '長い、"川"です。\n以上。',
    },
]
WANTED = [
    turns("山は、どこですか。\n\n富士山は静岡にある。", "静岡です。"),
    turns("川について教えてください。", '長い、"川"です。\n以上。'),
]
SYSTEM = [{"role": "system", "content": "s"}]

pytestmark = pytest.mark.usefixtures("workdir")


def read(**keys):
    source, dropped = resolve_instructions(InstructionSource(name="qa", **keys)), Counter()
    if source.download:
        fetch_instructions(source.settings, source.download)
    return list(source.read(dropped)), dict(dropped)


@pytest.mark.parametrize(
    ("row", "wanted"),
    [
        ({"instruction": "q", "context": "c", "response": "a"}, turns("q\n\nc", "a")),
        ({"question": "6*7", "answer": 42}, turns("6*7", "42")),
        ({"prompt": "q\r\nr", "completion": "  a\n"}, turns("q\nr", "  a")),
        ({"system": "s", "instruction": "q", "output": "a"}, SYSTEM + turns("q", "a")),
        ({"prompt": turns("q"), "completion": turns("", "a")[1:]}, turns("q", "a")),
        ({"messages": SYSTEM + turns("q", "a", "r", "b", "?")}, SYSTEM + turns("q", "a", "r", "b")),
        ({"messages": json.dumps(turns("q", "a"))}, turns("q", "a")),
        ({"messages": turns([{"type": "text", "text": "q"}], "a")}, turns("q", "a")),
        (
            {"conversations": [{"from": "human", "value": "q"}, {"from": "gpt", "value": "a"}]},
            turns("q", "a"),
        ),
    ],
)
def test_the_usual_records(row, wanted):
    write_rows("a.jsonl", [row])
    assert read(path="a.jsonl") == ([wanted], {})


def test_a_field_that_the_config_names_loses_its_usual_meaning():
    write_rows("a.jsonl", [{"input": "q", "答え": "a", "output": "not this"}])
    fields = {"instruction": "input", "response": "答え"}
    assert read(path="a.jsonl", fields=fields)[0] == [turns("q", "a")]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", lambda table: json.dumps(ROWS, indent=1).encode("utf-16")),
        ("a.json", lambda table: json.dumps({"version": 1, "data": ROWS}).encode()),
        ("a.txt", lambda table: table.to_json(orient="records", lines=True).encode("utf-8-sig")),
        ("a.jsonl.gz", lambda table: gzip.compress("\n".join(map(json.dumps, ROWS)).encode())),
        ("a.csv", lambda table: table.rename(columns=str.title).to_csv(sep=";").encode("cp932")),
        ("a.parquet", lambda table: table.replace("", None).to_parquet()),
    ],
)
def test_however_the_file_was_saved(name, content):
    Path(name).write_bytes(content(pd.DataFrame(ROWS)))
    assert read(path=name) == (WANTED, {})


def test_records_that_teach_nothing_are_counted():
    bad = [
        {"instruction": "q", "output": None},
        {"instruction": " ", "output": "a"},
        {"instruction": "q", "output": {"a": 1}},
        {"instruction": "q"},
        {"messages": turns("q")},
        {"messages": turns("q", "a")[1:]},
        {"messages": [*turns("q"), {"role": "tool", "content": "t"}]},
        {"messages": [*turns("q"), *SYSTEM]},
    ]
    write_rows("a.jsonl", [*bad, *ROWS])
    conversations, dropped = read(path="a.jsonl")
    assert conversations == WANTED
    assert sum(dropped.values()) == len(bad) and dropped["empty response"] == 2


def test_an_address_is_fetched(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serving(lambda request: (200, {}, json.dumps(ROWS).encode())) as address:
        assert read(url=f"{address}/a.json") == (WANTED, {})


@pytest.mark.full
def test_a_data_set_is_fetched():
    Path("set").mkdir()
    write_rows("set/train.jsonl", [{"messages": messages} for messages in WANTED])
    assert read(dataset="set") == (WANTED, {})


def source(**keys):
    return {"sources": [{"name": "qa", "path": "qa.jsonl", **keys}]}


@pytest.mark.parametrize(
    ("instruct", "message"),
    [
        (source(path="other.jsonl"), "no instruction with a response.*fields are: text, reply"),
        (source(fields={"input": "contxt"}), "qa.jsonl has no field 'contxt'"),
        (source(path="cut.jsonl"), "cut.jsonl, line 2 is not valid JSON"),
        (source(path="qb.jsonl"), "Instruct source 'qa': qb.jsonl matches no file"),
        ({"train": {"lrr": 1}}, "instruct.train.lrr: unknown key"),
        ({"train": {"steps": 3}, "epochs": 1}, "instruct.epochs: .* Keep one"),
        ({"train": {"min_lr": 1}}, "instruct.train.min_lr: 1.0 is above"),
        ({"parallel": {"data": 3}}, "instruct.parallel.data: .* nearest valid layouts"),
        ({"parallel": {"zero": 2, "pipeline": 2}}, "instruct.parallel.zero: ZeRO 2 cannot"),
    ],
)
def test_mistakes_stop_the_plan(instruct, message):
    write_rows("qa.jsonl", ROWS)
    write_rows("other.jsonl", [{"text": "q", "reply": "a"}])
    Path("cut.jsonl").write_bytes(Path("qa.jsonl").read_bytes()[:-9])
    with pytest.raises(UserError, match=message):
        planned(instruct=instruct)


def test_what_names_a_tuning_run():
    def name(**instruct):
        return planned(instruct=instruct)[1].train.path.name

    write_rows("qa.jsonl", dolly(3))
    first = name()
    assert first == "tuning-14ab4fdf04bb1e3a"
    assert name(parallel={"data": 2}, train={"micro_batch": 1}, **source(licence="MIT")) == first
    others = [name(epochs=3), name(pack=True), name(train={"lr": 2e-3}), name(train={"steps": 300})]
    write_rows("qa.jsonl", dolly(4))
    assert len({first, name(), *others}) == 6
