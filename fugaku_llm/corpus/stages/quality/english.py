"""The rules of Gopher's MassiveText for English."""

import re
import string
from collections.abc import Iterator

import numpy as np

from fugaku_llm.config.quality import EnglishRules
from fugaku_llm.corpus.hashing import extend, mix
from fugaku_llm.corpus.stages.quality.prose import (
    blocked_word_faults,
    most_windows,
    repeats_too_much,
)

_STOP_WORDS = frozenset(["the", "be", "to", "of", "and", "that", "have", "with"])
_PUNCTUATION = string.punctuation + "“”‘’—–…•"
_BULLETS = ("•", "‣", "●", "◦", "- ", "* ")
_PARAGRAPH_BREAK = re.compile(r"\n[ \t\r]*\n")


def english_faults(text: str, rules: EnglishRules) -> Iterator[str]:
    words = [word for token in text.lower().split() if (word := token.strip(_PUNCTUATION))]
    count = len(words)
    lengths = np.fromiter(map(len, words), np.int64, count)
    if count < rules.min_words:
        yield "too short"
    if rules.max_words is not None and count > rules.max_words:
        yield "too long"
    if not rules.min_mean_word * count <= lengths.sum() <= rules.max_mean_word * count:
        yield "odd word length"
    if max(text.count("#"), text.count("...") + text.count("…")) > rules.max_symbols * count:
        yield "many symbols"
    lines = [stripped for line in text.splitlines() if (stripped := line.strip())]
    if sum(line.startswith(_BULLETS) for line in lines) > rules.max_bullets * len(lines):
        yield "bullets"
    if sum(line.endswith(("...", "…")) for line in lines) > rules.max_ellipses * len(lines):
        yield "ellipses"
    alphabetic = sum(word.isalpha() or any(map(str.isalpha, word)) for word in words)
    if alphabetic < rules.min_alphabetic * count:
        yield "few alphabetic words"
    if sum(map(_STOP_WORDS.__contains__, words)) < rules.min_stop_words:
        yield "few stop words"

    if repeats_too_much(lines, rules):
        yield "repeated lines"
    paragraphs = [stripped for piece in _PARAGRAPH_BREAK.split(text) if (stripped := piece.strip())]
    if repeats_too_much(paragraphs, rules):
        yield "repeated paragraphs"
    if most_windows(count, lambda window: _repeats_phrases(words[window], lengths[window], rules)):
        yield "repeated phrases"
    yield from blocked_word_faults(text, rules, boundary=r"\b")


def _repeats_phrases(words: list[str], lengths: np.ndarray, rules: EnglishRules) -> bool:
    """Gopher weighs an n-gram by its characters. Its first occurrence is no repeat."""
    numbers = {word: number for number, word in enumerate(words)}
    hashes = symbols = mix(np.fromiter(map(numbers.get, words), np.uint64, len(words)), 0)
    for width, limit in enumerate(rules.max_top_ngrams + rules.max_repeated_ngrams, 2):
        hashes = extend(hashes, symbols, width)
        _, firsts, counts = np.unique(hashes, return_index=True, return_counts=True)
        if len(firsts) == len(hashes):
            break
        if width <= 4:
            first = firsts[counts == counts.max()].min()
            characters = counts.max() * lengths[first : first + width].sum()
        else:
            is_repeat = np.ones(len(hashes))
            is_repeat[firsts] = 0
            characters = lengths[np.convolve(is_repeat, np.ones(width)) > 0].sum()
        if characters > limit * lengths.sum():
            return True
    return False
