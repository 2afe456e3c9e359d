"""The corpus rules under Snakemake, and the examples in docs/data.md."""

import json
import re
import shlex
from pathlib import Path

import pytest

from fugaku_llm.tokenizer import load_tokenizer
from tests.corpus.harness import english, japanese, source
from tests.corpus.workflow import REPOSITORY, configured, corpus, snakemake

pytestmark = pytest.mark.usefixtures("workdir")

MANUAL = (REPOSITORY / "docs" / "data.md").read_text(encoding="utf-8")


def test_the_manuals_examples_swap_a_source_a_stage_and_the_tokenizer():
    for name, content in re.findall(r"```\w+\n# (\S+)\n(.*?)```", MANUAL, re.DOTALL):
        Path(name).write_text(content, encoding="utf-8")
    novels = [japanese(n) for n in range(20)]
    Path("novels").mkdir()
    for number, text in enumerate([*novels, novels[0] + "完", japanese(99, 3)]):
        Path(f"novels/{number:02}.txt").write_text(f"{text}\n【広告】今だけ半額\n", "utf-8")
    notes = [english(n, 3).strip() for n in range(60)]
    Path("notes.jsonl").write_text("\n".join(json.dumps({"body": note}) for note in notes))

    snakemake(*shlex.split(re.search("```sh\nsnakemake (.*)", MANUAL)[1]))

    assert sorted(row["text"] for row in corpus("novels")) == sorted(novels)
    assert sorted(row["text"] for row in corpus("notes")) == sorted(notes)
    assert 1000 < load_tokenizer(Path("results/mine/tokenizer")).vocab_size <= 3000
    assert {file.parent.name for file in Path("results/mine").glob("shards/*/*.idx")} == {
        "novels",
        "notes",
    }
    stages = json.loads(Path("results/mine/cleaning/novels.json").read_text("utf-8"))["stages"]
    assert [s["dropped"] for s in stages if s["dropped"]] == [
        {"too short": 1},
        {"near duplicate": 1},
    ]


def test_a_changed_stage_reruns_its_dependents_and_changing_back_runs_no_job():
    def jobs():
        return {log.name: log.stat().st_mtime_ns for log in Path("store/logs").iterdir()}

    sources = [source("a", ["ａ", "a", "b"]), source("b", ["c", "b"], stages=["dedup"])]
    said = snakemake("corpus", *configured(sources=sources))
    assert "; 1 dropped, see results/mine/cleaning/" in said and "'a' is too small to split" in said
    assert "b: dedup dropped 1 of 2" in "".join(map(Path.read_text, Path("store/logs").iterdir()))
    first = jobs()
    stages = [{"use": "normalize", "form": "NFKC"}, "dedup"]
    snakemake("corpus", *configured(sources=sources, stages=stages))
    assert [row["text"] for row in corpus()] == ["a", "b", "c"]
    second = jobs()
    assert first.items() < second.items()
    assert sum(name.startswith("clean") for name in second.keys() - first.keys()) == 1
    snakemake("corpus", *configured(sources=sources))
    assert [row["text"] for row in corpus()] == ["ａ", "a", "b", "c"]
    assert jobs() == second


@pytest.mark.full
def test_many_parts_buckets_and_passes():
    Path("mine.py").write_text("def keep(documents):\n    yield from documents\n")
    texts = [japanese(n) for n in range(30)]
    sources = [source("a", texts + texts[:9] + [text + "完" for text in texts[:9]])]
    stages = ["dedup", "mine.py:keep", "near_dedup"]
    parts = {"part_bytes": 1000, "max_parts": 9}
    snakemake("corpus", *configured(sources=sources, stages=stages, corpus=parts))
    assert sorted(row["text"] for row in corpus()) == sorted(texts)


KILLS_ITSELF_ONCE = """
import os, pathlib

def keep(documents):
    for number, document in enumerate(documents):
        if number == 5 and not pathlib.Path("killed").exists():
            pathlib.Path("killed").touch()
            os.killpg(0, 9)
        yield document
"""


@pytest.mark.full
def test_a_run_killed_inside_a_stage_finishes_and_leaves_no_draft():
    Path("mine.py").write_text(KILLS_ITSELF_ONCE)
    texts = [f"text {n}" for n in range(9)]
    arguments = configured(sources=[source("a", texts)], stages=["normalize", "mine.py:keep"])
    snakemake("corpus", *arguments, status=-9)
    assert list(Path("store").rglob("*.tmp"))
    snakemake("corpus", *arguments)
    assert sorted(row["text"] for row in corpus()) == texts
    assert not list(Path("store").rglob("*.tmp"))
