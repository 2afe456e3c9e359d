"""Made-up text with the statistics that the stages look at, for when no corpus is at hand."""

from collections.abc import Iterator

import numpy as np

_WORDS = 40_000
_ENDINGS = "の は が を に で と も から まで では には した して する される という である".split()  # noqa: SIM905
_MARKS = [""] * 26 + ["、"] * 5 + ["。"] * 3 + ["。\n"]
_COPIES = 0.05


def generate_documents(seed: int) -> Iterator[str]:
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
    while True:
        count = int(rng.integers(100, 700))
        pieces = words[zipf(_WORDS, count)] + tails[rng.integers(len(tails), size=count)]
        text = "".join(pieces.tolist())
        yield text
        if rng.random() < _COPIES:
            yield text[:50] + "改" + text[51:]
