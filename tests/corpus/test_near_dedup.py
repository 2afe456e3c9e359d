"""Planted pairs, whose true similarity is computed with Python's sets."""

import random

import numpy as np
import pytest

from fugaku_llm.corpus.dedup.minhash import signatures
from fugaku_llm.corpus.hashing import code_points, ngram_hashes
from tests.corpus.harness import KANJI, build, japanese, source, tallies, texts

pytestmark = pytest.mark.usefixtures("workdir")


def jaccard(first, second, width=5):
    a, b = ({t[i : i + width] for i in range(len(t) - width + 1)} for t in (first, second))
    return len(a & b) / len(a | b)


def planted(seed, length, similarity):
    """A text, and a copy with so many scattered changes, each of which spoils five shingles."""
    rng = random.Random(seed)
    text = rng.choices(KANJI, k=length)
    copy = list(text)
    changes = round((length - 4) * (1 - similarity) / (1 + similarity) / 5)
    for place in rng.sample(range(4, length - 4, 5), changes):
        copy[place] = "あ"
    return "".join(text), "".join(copy)


def merged_share(pairs, stage="near_dedup"):
    built = build([source("a", [text for pair in pairs for text in pair])], [stage])
    kept = set(texts(built, "a"))
    assert all(first in kept for first, _ in pairs)
    return np.mean([second not in kept for _, second in pairs])


@pytest.mark.parametrize("length", [66, 436, 1548])
def test_pairs_at_085_are_found(length):
    pairs = [planted(seed, length, 0.85) for seed in range(300)]
    assert all(0.845 < jaccard(*pair) < 0.855 for pair in pairs[:20])
    found = merged_share(pairs)
    print(f"{found:.1%} of pairs of {length} characters found")
    assert found >= 0.98


@pytest.mark.parametrize("length", [48, 436, 1548])
def test_no_pair_below_05_is_merged(length):
    pairs = [planted(seed, length, 0.485) for seed in range(400)]
    assert all(0.47 < jaccard(*pair) < 0.5 for pair in pairs[:20])
    assert merged_share(pairs) == 0


@pytest.mark.parametrize(("threshold", "share"), [(0.5, 1), (0.95, 0)])
def test_the_threshold_decides(threshold, share):
    pairs = [planted(seed, 400, 0.75) for seed in range(60)]
    assert merged_share(pairs, {"use": "near_dedup", "threshold": threshold}) == share


@pytest.mark.parametrize("length", [9, 30, 3000])
def test_slots_agree_as_often_as_the_jaccard_similarity(length):
    pairs = [(text := japanese(n, 80)[:length], text[: length * 2 // 3 + 1]) for n in range(100)]
    table = signatures([text for pair in pairs for text in pair], 5, 128)
    expected = np.mean([jaccard(*pair) for pair in pairs])
    assert (table[::2] == table[1::2]).mean() == pytest.approx(expected, abs=0.02)


def test_a_signature_does_not_depend_on_its_neighbours():
    batch = ["a", "", "abcde", "あ" * 900, japanese(0), "𠮷野家の牛丼", japanese(1, 90)]
    alone = np.vstack([signatures([text], 5, 128) for text in batch])
    assert np.array_equal(signatures(batch, 5, 128), alone)


@pytest.mark.parametrize("width", [1, 2, 5, 7, 20, 21])
def test_ngram_hashes_are_equal_just_where_the_ngrams_are(width):
    text = "".join(random.Random(width).choices("ab", k=60)) * 2
    grams = [text[i : i + width] for i in range(len(text) - width + 1)]
    hashes = ngram_hashes(code_points(text), width).tolist()
    assert len(set(zip(grams, hashes, strict=True))) == len(set(grams)) == len(set(hashes))


def test_unspaced_paragraphs_one_character_apart_merge_across_sources():
    text = japanese(0, 3)
    copy = text[:60] + "違" + text[61:]
    short = ["はい。", "いいえ。", "猫", "犬", "今日は晴れです。", "今日は雨です。", "a", "b"]
    built = build([source("a", [text]), source("b", [copy, *short])], ["near_dedup"])
    assert texts(built, "a") == [text]
    assert sorted(texts(built, "b")) == sorted(short)
    [example] = tallies(built, "b")[-1]["examples"]["near duplicate"]
    assert (example["text"], example["copy_of"]["text"]) == (copy, text)


def test_wrapping_and_case_do_not_hide_a_copy():
    text = "It is a truth universally acknowledged, that a single man must be in want of a wife."
    assert merged_share([(text, text.upper().replace(" ", "\n  "))]) == 1


def test_long_texts_that_exhaust_their_alphabet_are_not_copies():
    first, second = ("".join(random.Random(n).choices("ACGT", k=20_000)) for n in range(2))
    assert jaccard(first, second) > 0.95
    assert merged_share([(first, second)]) == 0
    assert merged_share([(first, first[:-500])]) == 1


def test_a_copy_of_a_dropped_document_survives():
    text = japanese(0)
    stages = [{"use": "pii", "action": "drop"}, "near_dedup"]
    built = build([source("a", [text + " a@example.jp", text])], stages)
    assert texts(built, "a") == [text]


def test_two_editions_in_separate_sources_leave_one(real_data):
    folder = real_data / "ja/aozora/000148"
    first = {"name": "a", "path": str(folder / "799_ruby_*.txt"), "format": "aozora"}
    second = {"name": "b", "path": str(folder / "7[59]9_txt.txt"), "format": "aozora"}
    built = build([first, second], ["normalize", "near_dedup"])
    [example] = tallies(built, "b")[-1]["examples"]["near duplicate"]
    assert (example["id"], example["copy_of"]["source"]) == ("799_txt.txt", "a")
    assert len(texts(built, "a")) == len(texts(built, "b")) == 1
