"""The rules of the Swallow corpus for Japanese."""

import re
from collections.abc import Iterator

import numpy as np

from fugaku_llm.config.quality import JapaneseRules
from fugaku_llm.corpus.hashing import code_points, extend, ngram_hashes
from fugaku_llm.corpus.stages.quality.prose import (
    blocked_word_faults,
    most_windows,
    repeats_too_much,
)

_OTHER, _SPACE, _HIRAGANA, _KATAKANA, _KANJI_OR_MARK = range(5)
_RANGES = {
    _KANJI_OR_MARK: [
        "、〿",
        "㐀鿿",
        "\uf900\ufaff",
        "\U00020000\U000323af",
        "！！",
        "（）",
        "，．",
        "？？",
    ],
    _HIRAGANA: ["ぁゟ"],
    _KATAKANA: ["ァヿ", "ｦﾟ"],
    _SPACE: ["\t\r", "  ", "\u3000\u3000"],
}
_KINDS = np.zeros(0x110000, np.uint8)
for _kind, _ranges in _RANGES.items():
    for _first, _last in map(tuple, _ranges):
        _KINDS[ord(_first) : ord(_last) + 1] = _kind

_LEAST_PARTICLES = 0.005
# Swallow's limits assume a page of this length. In a shorter text, one name said twice breaks them.
_SHORTEST_PAGE = 400
_SENTENCE = re.compile(r"\w[^。．！？!?\n]*[。．！？!?]*[」』）]*")


def japanese_faults(text: str, rules: JapaneseRules) -> Iterator[str]:
    symbols = code_points(text)
    kinds = _KINDS.take(symbols)
    counts = np.bincount(kinds, minlength=len(_RANGES) + 1).tolist()
    letters = sum(counts[_HIRAGANA:])
    if letters < rules.min_japanese * (letters + counts[_OTHER]):
        yield "little Japanese"
    if letters < rules.min_letters:
        yield "too short"
    hiragana, katakana = counts[_HIRAGANA], counts[_KATAKANA]
    # Older prose writes its grammar in katakana. It shows in the particle ヲ, which loanwords lack.
    if katakana > hiragana and text.count("ヲ") > max(1, _LEAST_PARTICLES * letters):
        hiragana, katakana = katakana, hiragana
    if hiragana < rules.min_hiragana * letters:
        yield "little hiragana"
    if katakana > rules.max_katakana * letters:
        yield "much katakana"

    sentences = _SENTENCE.findall(text)
    yield from _sentence_faults(sentences, rules)
    if repeats_too_much([s for line in text.splitlines() if (s := line.strip())], rules):
        yield "repeated lines"
    if repeats_too_much(sentences, rules):
        yield "repeated sentences"
    visible = symbols[kinds != _SPACE]
    if most_windows(len(visible), lambda window: _repeats_phrases(visible[window], rules)):
        yield "repeated phrases"
    yield from blocked_word_faults(text, rules, boundary="")


def _sentence_faults(sentences: list[str], rules: JapaneseRules) -> Iterator[str]:
    lengths = list(map(len, sentences))
    total, long = sum(lengths), rules.long_sentence
    if total < rules.min_mean_sentence * len(lengths):
        yield "short sentences"
    if (
        total > rules.max_mean_sentence * len(lengths)
        or sum(length for length in lengths if length > long) > rules.max_long_sentences * total
    ):
        yield "long sentences"
    cut_short = sum(sentence.endswith(("…", "・", "...")) for sentence in sentences)
    if cut_short > rules.max_ellipses * len(lengths):
        yield "ellipses"


def _repeats_phrases(symbols: np.ndarray, rules: JapaneseRules) -> bool:
    """Longer n-grams cannot repeat more often than shorter ones, so ordinary text is cleared by
    counting two lengths of the nine."""
    if len(symbols) <= 10:
        return False
    hashes = symbols.astype(np.uint64)
    for width, limit in enumerate(rules.max_top_ngrams, 2):
        hashes = extend(hashes, symbols, width)
        top = _occurrences(hashes).max()
        if top > max(limit * len(hashes), 1):
            return True
        if top <= min(rules.max_top_ngrams) * (len(symbols) - 3):
            break
    hashes = ngram_hashes(symbols, 4)
    for width, limit in enumerate(rules.max_repeated_ngrams, 5):
        hashes = extend(hashes, symbols, width)
        counts = _occurrences(hashes)
        repeats = len(hashes) - len(counts)
        if np.count_nonzero(counts > 1) > limit * len(counts) and repeats > limit * _SHORTEST_PAGE:
            return True
        if repeats <= min(rules.max_repeated_ngrams) * (len(counts) - 5):
            break
    return False


def _occurrences(hashes: np.ndarray) -> np.ndarray:
    """How often each distinct value occurs."""
    ordered = np.sort(hashes)
    is_edge = np.ones(len(ordered) + 1, bool)
    np.not_equal(ordered[1:], ordered[:-1], out=is_edge[1:-1])
    edges = is_edge.nonzero()[0]
    return edges[1:] - edges[:-1]
