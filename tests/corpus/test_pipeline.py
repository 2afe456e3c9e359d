"""The stages together, against a plain loop over lists."""

import random
from pathlib import Path

import pytest

from fugaku_llm.corpus.clean_text import part_digest, part_file, read_texts
from fugaku_llm.corpus.dedup import shuffle
from fugaku_llm.errors import UserError
from tests.corpus.harness import build, japanese, plan, rows, source, tallies, texts, warnings

pytestmark = pytest.mark.usefixtures("workdir")

STAGES_FILE = """
from dataclasses import replace

def drop_short(documents, min_chars=5):
    for document in documents:
        with open("calls.log", "a") as calls:
            print(document.id, file=calls)
        if len(document.text) >= min_chars:
            yield document

def halve(documents):
    for document in documents:
        for n, half in enumerate([document.text[:2], document.text[2:]]):
            yield replace(document, id=f"{document.id}/{n}", text=half)

def by_score(documents):
    return [replace(d, text=f"{d.text} {d.meta['score']}") for d in documents if d.meta["score"]]

def strings(documents):
    return (document.text for document in documents)

def nothing(documents):
    pass

def no_text(documents):
    return (replace(document, text=None) for document in documents)

def crash(documents):
    for document in documents:
        yield 1 / 0
"""


@pytest.fixture(autouse=True)
def _stages_file(workdir):
    # A process loads a given text only once, and would remember another test's folder.
    Path("mine.py").write_text(f"{STAGES_FILE}# {workdir}")


def calls():
    log = Path("calls.log")
    seen = log.read_text().split() if log.exists() else []
    log.unlink(missing_ok=True)
    return seen


def by_plain_loops(sources):
    """Each source's survivors. A source's n-th dedup remembers the others' n-th."""
    seen, results = {}, []
    for documents, stages in sources:
        dedups = 0
        for stage in stages:
            if stage == "dedup":
                dedups += 1
                known = seen.setdefault(dedups, set())
                documents = [t for t in documents if t not in known and not known.add(t)]
            elif stage == "normalize":
                documents = [t.rstrip() for t in documents]
            elif stage == "mine.py:drop_short":
                documents = [t for t in documents if len(t) >= 5]
            else:
                documents = [half for t in documents for half in (t[:2], t[2:]) if half.strip()]
        results.append(documents)
    return results


@pytest.mark.parametrize("seed", range(12))
def test_any_order_of_stages_per_source_equals_plain_loops(seed, monkeypatch):
    monkeypatch.setattr(shuffle, "RUN_BYTES", 300)
    rng = random.Random(seed)
    names = ["dedup", "dedup", "normalize", "mine.py:drop_short", "mine.py:halve"]
    sources = []
    for name in "abc":
        made = [
            "".join(rng.choices("xy", k=rng.randint(3, 7))) + rng.choice(["", " "])
            for _ in range(40)
        ]
        sources.append(([*made, name * 12], rng.sample(names, rng.randint(0, 4))))
    configs = [source(n, t, stages=s) for n, (t, s) in zip("abc", sources, strict=True)]
    built = build(configs, part_bytes=rng.choice([200, 10**6]), heldout_share=0)
    for name, expected in zip("abc", by_plain_loops(sources), strict=True):
        assert texts(built, name) == expected
        steps = tallies(built, name)
        assert steps[-1]["documents_out"] == len(expected)
        assert steps[-1]["bytes_out"] == sum(map(len, expected))
        assert [s["documents_in"] for s in steps[1:]] == [s["documents_out"] for s in steps[:-1]]


def test_the_result_is_the_same_for_any_number_of_parts(monkeypatch):
    first = [japanese(n % 50) + "あ" * (n % 3) for n in range(120)] + ["短い"] * 15
    second = [japanese(n) for n in range(40, 70)]
    sources = [source("a", first, language="ja"), source("b", second, language="ja")]
    stages = ["normalize", "quality", "dedup", "pii", "near_dedup"]
    one = build(sources, stages, heldout_share=0.1)
    monkeypatch.setattr(shuffle, "RUN_BYTES", 5000)
    many = build(sources, stages, heldout_share=0.1, part_bytes=12_000)
    assert many.sources[0].parts > 10 and many.searches[0].buckets > 1
    assert len(texts(one, "a")) == 50 and len(texts(one, "b")) == 20
    for whole, cut in zip(one.sources, many.sources, strict=True):
        assert whole.content == cut.content
        assert whole.artifact.facts() == cut.artifact.facts()
        for split in ("train", "valid"):
            assert rows(one, whole.name, split) == rows(many, cut.name, split) != []
            assert list(read_texts(cut, split)) == texts(one, whole.name, split)


def test_more_parts_than_documents_writes_no_empty_file():
    built = build([source("a", ["one", "two"])], ["normalize", "dedup"], part_bytes=4)
    [only] = built.sources
    files = [part_file(only, "train", part) for part in range(only.parts)]
    assert only.parts > 2 and len([file for file in files if file]) == 2
    assert len(list(only.artifact.path.glob("*.parquet"))) == 2


def test_no_stages_pass_text_through_untouched():
    odd = ["  a\u200b \n\n", "ＡＢＣ①\t𠮷", "same", "same"]
    assert texts(build([source("a", odd)]), "a") == odd


def test_searches_in_conflicting_orders_still_compare_all_sources():
    base = [japanese(n) for n in range(4)]
    built = build(
        [
            source("a", base[:2], stages=["dedup", "near_dedup"]),
            source("b", [base[0] + "あ", base[1], base[2]], stages=["near_dedup", "dedup"]),
            source("c", [base[2], base[2] + "あ", base[3]], stages=["dedup", "near_dedup"]),
        ]
    )
    assert [texts(built, name) for name in "abc"] == [base[:2], [base[2]], [base[3]]]


def test_changing_a_stage_reruns_only_what_follows_it_and_changing_back_nothing():
    sources = [source("a", [f"text {n}ａ" for n in range(9)])]
    first = build(sources, ["mine.py:drop_short", "normalize", "dedup"])
    assert len(calls()) == 9
    second = build(sources, ["mine.py:drop_short", {"use": "normalize", "form": "NFKC"}, "dedup"])
    assert calls() == []
    assert "text 0a" in texts(second, "a")
    build(sources, [{"use": "mine.py:drop_short", "min_chars": 2}, "normalize", "dedup"])
    assert len(calls()) == 9
    assert (
        plan(sources, ["mine.py:drop_short", {"use": "normalize", "form": "NFC"}, "dedup"]) == first
    )


def test_editing_a_stage_or_a_source_in_place_makes_it_anew():
    sources = [source("a", ["tiny", "long enough"])]
    assert texts(build(sources, ["mine.py:drop_short"]), "a") == ["long enough"]
    Path("mine.py").write_text(STAGES_FILE.replace("min_chars=5", "min_chars=1"))
    assert texts(build(sources, ["mine.py:drop_short"]), "a") == ["tiny", "long enough"]
    source("a", ["tidy", "long enough"])
    assert texts(build(sources, ["mine.py:drop_short"]), "a") == ["tidy", "long enough"]


@pytest.mark.parametrize("place", ["first", "last"])
def test_adding_a_source_redoes_nothing_of_the_others(place):
    stages = ["mine.py:drop_short", "dedup", "normalize", "near_dedup"]
    old = source("old", [japanese(n) for n in range(20)])
    new = source("new", [japanese(n) for n in range(20, 30)])
    before = build([old], stages)
    calls()
    after = build([new, old] if place == "first" else [old, new], stages)
    assert all("new" in name for name in calls())
    was, now = before.sources[0], next(one for one in after.sources if one.name == "old")
    assert (was.steps, was.passes) == (now.steps, now.passes)
    assert part_digest(was, "train", 0) == part_digest(now, "train", 0)
    assert part_file(was, "train", 0).samefile(part_file(now, "train", 0))


def test_a_users_stage_after_dedup_sees_survivors_and_ignores_a_later_source():
    stages = ["dedup", "mine.py:drop_short"]
    old = source("old", ["first", "first", "second"])
    build([old], stages)
    assert len(calls()) == 2
    build([old, source("new", ["second", "third"])], stages)
    assert len(calls()) == 1


def test_meta_reaches_a_users_stage():
    Path("a.jsonl").write_text('{"text": "good ", "score": 3}\n{"text": "bad", "score": 0}\n')
    built = build([{"name": "a", "path": "a.jsonl"}], ["normalize", "mine.py:by_score"])
    assert texts(built, "a") == ["good 3"]


def test_drops_are_counted_by_reason_with_examples():
    kept = japanese(0)
    sources = [
        source("a", [kept, "", "短い文です。", "カタカナ" * 200, "tiny"], language="ja"),
        source("b", [kept, japanese(1)], language="ja"),
    ]
    built = build(sources, ["mine.py:drop_short", "quality", "dedup"])
    read, mine, quality, _ = tallies(built, "a")
    assert (read["documents_in"], sum(read["dropped"].values())) == (5, 1)
    assert [one["text"] for one in mine["examples"]["dropped by the function"]] == ["tiny"]
    assert quality["dropped"] == {"little hiragana": 1, "too short": 1}
    assert quality["examples"]["too short"][0]["text"] == "短い文です。"
    [copy] = tallies(built, "b")[-1]["examples"]["duplicate"]
    assert copy["copy_of"] == {"source": "a", "id": rows(built, "a")[0]["id"], "text": kept[:400]}
    counts = ("documents_in", "documents_out", "bytes_out", "dropped")
    expected = [2, 1, len(japanese(1).encode()), {"duplicate": 1}]
    assert [tallies(built, "b")[-1][key] for key in counts] == expected


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        (["normalize", "quality", "dedup"], "'a' is empty after stage 'quality'.*too short: 2"),
        (
            [{"use": "mine.py:drop_short", "min_chars": 99}],
            "empty after stage 'mine.py:drop_short'",
        ),
        (["mine.py:strings"], "yielded str, not a Document"),
        (["mine.py:nothing"], "returned NoneType"),
        (["mine.py:no_text"], "NoneType as its text"),
        (["mine.py:crash"], r"mine.py, line \d+.*ZeroDivisionError"),
    ],
)
def test_a_stage_that_goes_wrong_is_named(stages, message):
    with pytest.raises(UserError, match=message):
        build([source("a", ["some words", "other words"], language="en")], stages)


def test_a_wrong_text_key_is_named():
    with pytest.raises(UserError, match="text_field"):
        build([source("a", ["words"], text_field="body")])


def test_a_source_that_only_repeats_an_earlier_one_is_named():
    with pytest.raises(UserError, match=r"'b' is empty after stage 'dedup'.*list it first"):
        build([source("a", ["one", "two"]), source("b", ["two"])], ["dedup"])


def test_a_document_past_the_limit_is_refused_by_name():
    with pytest.raises(UserError, match=r"a\.jsonl.*max_document_bytes"):
        build([source("a", ["small", "x" * 5000], max_document_bytes=1000)])


def test_a_stage_that_drops_most_of_a_source_warns():
    with warnings() as said:
        build([source("a", ["same"] * 9)], ["dedup"], heldout_share=0)
    assert said == ["a: dedup dropped 8 of 9 (duplicate: 8)"]
