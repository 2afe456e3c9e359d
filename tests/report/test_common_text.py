"""The pieces of a comparison: passages, the search for them, and the paired error."""

from collections import Counter, defaultdict

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fugaku_llm.corpus.readers import Options, read_file
from fugaku_llm.evaluate.noise import errors_for_95_percent
from fugaku_llm.report.compare.leaks import SEEN, TOO_SHORT, find_leaks
from fugaku_llm.report.compare.paired import paired_table
from fugaku_llm.report.compare.passages import cut, sample_passages
from fugaku_llm.report.compare.texts import Text
from tests.corpus.harness import english, japanese


def passages_of(*documents, size=400):
    named = ((str(number), text) for number, text in enumerate(documents))
    return sample_passages({"s": {"a": named}}, size, 10**9)


def leaks(passages, *training):
    text = Text("s", "digest", len(training), lambda: (("", one) for one in training))
    return find_leaks(passages, [text], threads=2)


@given(st.text("a\n猫𠮷", min_size=1, max_size=200), st.integers(16, 64))
def test_passages_add_up_to_their_document(text, size):
    pieces = list(cut(text, size))
    assert "".join(pieces) == text
    assert all(0 < len(piece.encode()) <= size * 5 // 4 for piece in pieces)


def test_the_sample_is_bounded_and_ignores_order_and_renaming():
    documents = [(str(n), english(n, 2)) for n in range(60)]
    one = sample_passages({"s": {"a": documents[:40], "b": documents[20:]}}, 400, 2000)
    other = sample_passages({"s": {"b": documents[20:][::-1], "a": documents[:40]}}, 400, 2000)
    assert one.equals(other) and 2000 <= one["bytes"].sum() < 2200
    assert set(one.held_out_by) == {("a",), ("a", "b"), ("b",)}
    renamed = sample_passages({"s": {"a": documents}, "t": {"b": documents}}, 400, 10**9)
    assert len(renamed) == 60 and set(renamed.held_out_by) == {("a", "b")}


def every_nth_changed(text, n):
    return "".join("7" if place % n == 0 else letter for place, letter in enumerate(text))


@pytest.mark.parametrize("write", [english, japanese])
@pytest.mark.parametrize(
    "disguise",
    [
        lambda text: [text],
        lambda text: [text.upper().replace(" ", "\r\n").replace("。", "．")],
        lambda text: [english(7, 200) + text + english(8, 200)],
        lambda text: [text[start : start + 9] for start in range(0, len(text), 9)],
        lambda text: [every_nth_changed(text, 90)],
        lambda text: [text[: len(text) // 3]],
    ],
    ids=["copy", "respelt", "embedded", "split", "edited", "trimmed"],
)
def test_a_disguised_copy_is_found_and_its_neighbour_is_spared(write, disguise):
    passages = passages_of(write(1, 40), write(2, 40))
    found = leaks(passages, write(3), *disguise(write(1, 40)), write(4))
    assert found.groupby(passages.document).agg(set).to_dict() == {"s/0": {SEEN}, "s/1": {""}}


def test_a_shared_header_costs_only_its_passage():
    header = english(0, 7) + "\n"
    passages = passages_of(header + english(1, 100))
    found = leaks(passages, header + english(2, 100))
    assert [text.startswith(header) for text in passages.text[found == SEEN]] == [True]


def test_short_texts_are_found_inside_long_ones_or_are_left_out():
    seen, fresh = "吾輩は猫である。名前はまだ無い。", "国境の長いトンネルを抜けると雪国であった。"
    passages = passages_of(seen, fresh, "はい", "…")
    found = dict(zip(passages.text, leaks(passages, japanese(1) + seen + japanese(2)), strict=True))
    assert found == {seen: SEEN, fresh: "", "はい": TOO_SHORT, "…": TOO_SHORT}


@pytest.mark.full
def test_other_editions_of_real_works_are_found(real_data):
    editions = defaultdict(list)
    for file in sorted((real_data / "ja/aozora").glob("*/*.txt")):
        for work in read_file(file, file.name, "aozora", Options(), Counter()):
            editions[file.parent.name, *file.read_text("cp932").split("\n")[:2]].append(work.text)
    repeated = [texts for texts in editions.values() if len(texts) > 1]
    unique = [texts for texts in editions.values() if len(texts) == 1][::8]
    passages = passages_of(*(texts.pop() for texts in (*repeated, *unique)), size=1024)
    found = leaks(passages, *(text for texts in editions.values() for text in texts)) == SEEN
    whole = found.groupby(passages.document).all()
    is_edition = whole.index.str.removeprefix("s/").astype(int) < len(repeated)
    caught, others = whole[is_edition].sum(), whole[~is_edition].sum()
    print(f"left out: {caught} of {len(repeated)} editions, {others} of {len(unique)} other works")
    assert caught > 0.8 * len(repeated) and others < 0.1 * len(unique)


def table_for(documents, sizes, gaps):
    passages = pd.DataFrame({"source": "s", "document": documents, "bytes": sizes})
    passages["held_out_by"] = [("a", "b")] * len(passages)
    first = np.random.default_rng(0).normal(2, 0.5, len(passages)) * passages["bytes"]
    return paired_table(passages, pd.DataFrame({"a": first, "b": first + gaps})).iloc[0]


def test_the_error_is_that_of_a_paired_t_test_on_documents():
    gaps = np.random.default_rng(1).normal(-30, 10, (12, 3))
    row = table_for(np.repeat(range(12), 3), 100, gaps.ravel())
    means = gaps.mean(axis=1) / 100
    assert (row.difference, row.stderr) == pytest.approx(
        (means.mean(), means.std(ddof=1) / 12**0.5)
    )
    assert row.margin / row.stderr == pytest.approx(2.201, abs=0.002)
    assert (row.documents, row.unit, row.verdict) == (12, "document", "better")


def test_students_t_is_that_of_the_tables():
    found = [errors_for_95_percent(count) for count in (5, 10, 31, 10_000)]
    assert found == pytest.approx([2.776, 2.262, 2.042, 1.960], rel=0.003)


@pytest.mark.full
def test_equal_models_are_seldom_told_apart_though_passages_move_together():
    rng, verdicts = np.random.default_rng(2), []
    for _ in range(200):
        documents = np.repeat(range(30), rng.integers(1, 20, 30))
        gaps = rng.normal(0, 10, 30)[documents] + rng.normal(0, 3, len(documents))
        verdicts.append(table_for(documents, 100, gaps).verdict)
    assert 0.9 <= verdicts.count("within noise") / len(verdicts) < 0.99


def test_one_book_and_a_few_scraps_are_not_six_documents():
    gaps = np.random.default_rng(3).normal(30, 10, 55)
    row = table_for([*[0] * 50, *range(1, 6)], 100, gaps)
    assert (row.unit, row.verdict) == ("passage", "worse")
    assert table_for([0, 1, 2], 100, gaps[:3]).verdict == "too little text"
