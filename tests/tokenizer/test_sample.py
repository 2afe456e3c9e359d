import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fugaku_llm.tokenizer.sample import sample_languages, sample_lines, share_out, split_lines
from fugaku_llm.tokenizer.unigram import LONGEST_LINE
from tests.tokenizer.support import text_source


def numbered(documents, lines=4, tag="x"):
    return [f"{tag} {number:06d} {'文' * 10}\n" * lines for number in range(documents)]


def size_of(lines):
    return len("".join(lines).encode())


@given(st.lists(st.tuples(st.sampled_from(["a", " ", "。", "𠮷", "\n"]), st.integers(1, 1500))))
def test_lines_are_short_and_lose_nothing(runs):
    text = "".join(character * count for character, count in runs)
    lines = list(split_lines(text))
    assert "".join(lines) == text
    assert all(0 < len(line) <= LONGEST_LINE for line in lines)


@given(st.integers(0, 1000), st.lists(st.integers(0, 500), min_size=1, max_size=8))
def test_a_budget_is_used_up_evenly(budget, sizes):
    shares = share_out(budget, dict(enumerate(sizes)))
    assert sum(shares.values()) == min(budget, sum(sizes))
    for key, share in shares.items():
        assert share == sizes[key] or max(shares.values()) - 1 <= share < sizes[key]


def test_a_corpus_within_the_budget_is_taken_whole(tmp_path):
    texts = numbered(300)
    source = text_source(tmp_path, "a", texts, parts=3)
    assert "".join(sample_lines(source, 10**9)) == "".join(texts)


@pytest.mark.parametrize(("documents", "lines"), [(5000, 4), (3, 7000)])
@pytest.mark.parametrize("budget", [12_000, 300_000])
def test_a_sample_fills_its_budget_from_all_over_for_any_parts(tmp_path, documents, lines, budget):
    texts = numbered(documents, lines)
    sample = list(sample_lines(text_source(tmp_path, "a", texts), budget))
    assert 0.95 * budget <= size_of(sample) <= budget
    thirds = [3 * int(line.split()[1]) // documents for line in sample]
    assert all(0.3 < thirds.count(third) / len(thirds) < 0.37 for third in range(3))
    split = text_source(tmp_path, "a", texts, parts=11, rows_per_group=50)
    assert list(sample_lines(split, budget)) == sample


def test_most_of_a_large_corpus_is_never_read(tmp_path, monkeypatch):
    source = text_source(tmp_path, "a", numbered(20_000), rows_per_group=10)
    groups, read = [], pq.ParquetFile.read_row_group

    def counting(file, group, *arguments, **options):
        groups.append(group)
        return read(file, group, *arguments, **options)

    monkeypatch.setattr(pq.ParquetFile, "read_row_group", counting)
    assert list(sample_lines(source, 5000))
    assert len(groups) < 2000 / 5


def test_languages_get_equal_shares_whatever_their_number_of_sources(tmp_path):
    languages = {"a": "en", "b": "en", "c": "en", "d": "ja"}
    sources = [
        text_source(tmp_path, name, numbered(500, tag=name), language=language)
        for name, language in languages.items()
    ]
    sample = sample_languages(sources, 60_000)
    assert size_of(sample["ja"]) == pytest.approx(30_000, rel=0.02)
    for name in "abc":
        of_source = [line for line in sample["en"] if line[0] == name]
        assert size_of(of_source) == pytest.approx(10_000, rel=0.02)
