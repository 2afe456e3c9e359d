"""Made-up text with the statistics that the stages look at, for when no corpus is at hand."""

from collections.abc import Iterator

import numpy as np

_WORDS = 40_000
_ENDINGS = "の は が を に で と も から まで では には した して する される という である".split()  # noqa: SIM905
_COPIES = 0.05


def generate_documents(seed: int) -> Iterator[str]:
    """Pages of Zipf-distributed words in Japanese scripts. One in twenty is a near copy."""
    rng = np.random.default_rng(seed)

    def zipf(choices: int, count: int) -> list[int]:
        return list((choices ** rng.random(count) - 1).astype(int).tolist())

    def word() -> str:
        first, letters = (0x30A2, 80) if rng.random() < 0.15 else (0x4E00, 2500)
        length = rng.integers(3, 6) if first == 0x30A2 else rng.integers(1, 4)
        return "".join(chr(first + offset) for offset in zipf(letters, length))

    words = [word() for _ in range(_WORDS)]
    while True:
        count = int(rng.integers(100, 700))
        marks = rng.choice(["", "、", "。", "。\n"], count, p=[0.75, 0.14, 0.08, 0.03]).tolist()
        endings = rng.choice(_ENDINGS, count).tolist()
        pieces = zip(zipf(_WORDS, count), endings, marks, strict=True)
        text = "".join(words[index] + ending + mark for index, ending, mark in pieces)
        yield text
        if rng.random() < _COPIES:
            yield text[:50] + "改" + text[51:]
