"""Made-up text with the statistics that the stages look at, for when no corpus is at hand."""

import itertools
import random
import string
from collections.abc import Callable, Iterator

import numpy as np

Page = tuple[str, int | None]
"""A text, and a number that it shares with its near copies. None if it breaks a rule."""

_WORDS = 40_000
_ENDINGS = "の は が を に で と も から まで では には した して する される という である".split()  # noqa: SIM905
_MARKS = [""] * 26 + ["、"] * 5 + ["。"] * 3 + ["。\n"]
_COPIES = 0.05


_COMMONEST = "the of and to that with have be".split()  # noqa: SIM905
_SPOILT = 0.2


def japanese_pages(seed: int) -> Iterator[Page]:
    """Pages of Zipf-distributed words in Japanese scripts. One in twenty is a near copy."""
    rng = np.random.default_rng(seed)

    def zipf(choices: int, count: int) -> np.ndarray:
        return np.asarray(choices ** rng.random(count) - 1, int)

    def word() -> str:
        first, letters = (0x30A2, 80) if rng.random() < 0.15 else (0x4E00, 2500)
        length = rng.integers(3, 6) if first == 0x30A2 else rng.integers(1, 4)
        return "".join(chr(first + offset) for offset in zipf(letters, int(length)))

    words = np.array([word() for _ in range(_WORDS)], object)
    tails = np.array([ending + mark for ending in _ENDINGS for mark in _MARKS], object)
    for number in itertools.count():
        count = int(rng.integers(100, 700))
        pieces = words[zipf(_WORDS, count)] + tails[rng.integers(len(tails), size=count)]
        text = "".join(pieces.tolist())
        yield text, number
        if rng.random() < _COPIES:
            yield text[:50] + "改" + text[51:], number


def _each_word(change: Callable[[str], str]) -> Callable[[list[str]], list[str]]:
    return lambda lines: [" ".join(map(change, line.split())) for line in lines]


# For each of Gopher's rules, a change to a page's lines that breaks it and no earlier one.
SPOILERS: dict[str, Callable[[list[str]], list[str]]] = {
    "too short": lambda lines: lines[:2],
    "odd word length": _each_word(lambda word: word if word in _COMMONEST else word * 5),
    "many symbols": _each_word(lambda word: word if word in _COMMONEST else f"#{word}"),
    "bullets": lambda lines: [f"•{line}" for line in lines],
    "ellipses": lambda lines: [f"{line}..." for line in lines],
    "few alphabetic words": _each_word(lambda word: f"{word} {len(word) + 1990}"),
    "few stop words": _each_word(lambda word: word[::-1] + "q"),
    "repeated lines": lambda lines: lines + lines,
    "repeated phrases": lambda lines: [f"{lines[0]} {line}" for line in lines],
}


def english_pages(seed: int) -> Iterator[Page]:
    """Pages of Zipf-distributed words. One in five breaks a rule, and the rules take turns."""
    chance, spoilers = random.Random(seed), itertools.cycle(SPOILERS.values())
    letters = string.ascii_lowercase
    made_up = ("".join(chance.choices(letters, k=chance.randint(3, 9))) for _ in range(_WORDS))
    words = [*_COMMONEST, *made_up]

    def line() -> str:
        return " ".join(words[int(_WORDS ** chance.random()) - 1] for _ in range(15))

    for number in itertools.count():
        lines = [line() for _ in range(chance.randint(12, 60))]
        spoilt = chance.random() < _SPOILT
        yield "\n".join(next(spoilers)(lines) if spoilt else lines), None if spoilt else number
