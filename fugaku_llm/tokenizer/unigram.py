"""Learn one unigram vocabulary with SentencePiece's trainer."""

import io
import random
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import sentencepiece

from fugaku_llm.config.tokenizer import TRAINER_THREADS
from fugaku_llm.errors import UserError
from fugaku_llm.progress import log
from fugaku_llm.tokenizer.base import SPACE_MARK
from fugaku_llm.tokenizer.model_file import schema
from fugaku_llm.tokenizer.vocabulary import ALWAYS_PIECES, RESERVED

LONGEST_LINE = 1024
"""In characters. The trainer silently skips lines over a limit, which is set from this one."""
LONGEST_PIECE = 16

# The trainer gives these a meaning of its own (U+2585 is its unknown character), or drops them.
_NEVER_LEARNT = frozenset(f"\0\t\n\r{SPACE_MARK}\u2585")
_LINES_PER_COUNT = 10_000


def learn_pieces(
    lines: Sequence[str],
    size: int,
    coverage: float,
    *,
    key: str = "tokenizer.vocab_size",
    longest_piece: int = LONGEST_PIECE,
    words_of: Callable[[str], list[str]] | None = None,
) -> dict[str, float]:
    """Log-probabilities for a vocabulary of `size`, reserved pieces included, or a smaller one.

    `key` is the setting that gave the size. With `words_of`, no piece spans two words.
    """
    counts = count_characters(lines)
    alphabet = _choose_alphabet(counts, size, coverage, key)
    learnt = (alphabet & counts.keys()) - _NEVER_LEARNT
    # Cutting lines at the other characters lets any coverage work; the trainer stops at 0.98.
    runs = re.compile(f"[{re.escape(''.join(sorted(learnt | {' '})))}]+")
    sentences: Iterable[str] = (run for line in lines for run in runs.findall(line))
    if words_of is not None:
        # The trainer overlooks a word that is always followed by the same one, unless they are
        # shuffled apart. With its own pretokenization_delimiter it overlooks most whole words.
        words = [sys.intern(word) for sentence in sentences for word in words_of(sentence)]
        random.Random(1).shuffle(words)
        sentences = words
    scores: dict[str, float] = {}
    if learnt:
        room = size - len(RESERVED) - len(alphabet - learnt)
        scores = _run_trainer(sentences, room, longest_piece)
    total = counts.total() + 1
    for character in sorted(alphabet - scores.keys()):
        scores[character] = float(np.log((counts[character] + 1) / total))
    if (reached := len(RESERVED) + len(scores)) < size:
        log.warning(
            f"{key} is {size:,}, but this sample of {total - 1:,} characters yields only "
            f"{reached:,} pieces. The model uses the real size. Add text, or lower {key}."
        )
    return scores


def count_characters(lines: Sequence[str]) -> Counter[str]:
    totals = np.zeros(0x110000, np.int64)
    for start in range(0, len(lines), _LINES_PER_COUNT):
        found = np.bincount(code_points("".join(lines[start : start + _LINES_PER_COUNT])))
        totals[: len(found)] += found
    return Counter({chr(code): int(totals[code]) for code in np.flatnonzero(totals)})


def code_points(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le"), "<u4")


def _choose_alphabet(counts: Counter[str], size: int, coverage: float, key: str) -> set[str]:
    """The characters that get a piece of their own."""
    settled = ALWAYS_PIECES | _NEVER_LEARNT
    candidates = [character for character, _ in counts.most_common() if character not in settled]
    frequencies = [counts[character] for character in candidates]
    total = max(counts.total(), 1)
    covered = (total - sum(frequencies) + np.cumsum([0, *frequencies])) / total
    needed = int(np.searchsorted(covered, coverage))
    fixed = len(RESERVED) + len(ALWAYS_PIECES)
    if fixed + needed > size:
        # Leaves half of the free pieces for strings longer than a character.
        advised = max(np.floor(covered[(size - fixed) // 2] * 1000) / 1000, 0.001)
        raise UserError(
            f"{key}: {size:,} is too small. The sample has {len(counts):,} distinct characters, "
            f"and tokenizer.character_coverage {coverage:g} needs a minimum of "
            f"{fixed + needed:,} pieces. Raise {key}, or lower tokenizer.character_coverage to "
            f"about {advised:g}, which spells the rarer characters in bytes."
        )
    return {*ALWAYS_PIECES, *candidates[:needed]}


def _run_trainer(sentences: Iterable[str], room: int, longest_piece: int) -> dict[str, float]:
    written = io.BytesIO()
    sentencepiece.set_random_generator_seed(1)
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(sentences),
        model_writer=written,
        model_type="unigram",
        vocab_size=room + 1,  # Its <unk> is the only reserved piece.
        hard_vocab_limit=False,
        bos_id=-1,
        eos_id=-1,
        character_coverage=1.0,
        normalization_rule_name="identity",
        add_dummy_prefix=False,
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        split_digits=True,
        max_sentencepiece_length=longest_piece,
        max_sentence_length=8 * LONGEST_LINE,
        num_threads=TRAINER_THREADS,
        minloglevel=2,
    )
    pieces = schema.ModelProto.FromString(written.getvalue()).pieces
    return {p.piece.replace(SPACE_MARK, " "): p.score for p in pieces if p.piece not in RESERVED}
