"""Rules that Japanese and English share."""

import re
from collections.abc import Callable, Iterator, Sequence

from fugaku_llm.config.quality import ProseRules

# The n-gram thresholds were set for web pages. Any text repeats more as it grows, so a book is
# judged in windows of about a page, in characters (ja) or words (en).
_WINDOW = 2000
_LETTER = re.compile(r"[^\W_]")


def repeats_too_much(pieces: Sequence[str], rules: ProseRules) -> bool:
    """Whether too many lines, sentences or paragraphs repeat an earlier one."""
    # A second look leaves out the rules and asterisks that books put between their sections.
    return _repeats(pieces, rules) and _repeats(list(filter(_LETTER.search, pieces)), rules)


def _repeats(pieces: Sequence[str], rules: ProseRules) -> bool:
    distinct = set(pieces)
    characters = sum(map(len, pieces))
    return (
        len(pieces) - len(distinct) > rules.max_repeated_lines * len(pieces)
        or characters - sum(map(len, distinct)) > rules.max_repeated_line_characters * characters
    )


def most_windows(length: int, is_faulty: Callable[[slice], bool]) -> bool:
    """Whether more than half of a text's windows are faulty."""
    windows = max(1, round(length / _WINDOW))
    faulty = 0
    for index in range(windows):
        faulty += is_faulty(slice(length * index // windows, length * (index + 1) // windows))
        sound = index + 1 - faulty
        if 2 * faulty > windows or 2 * sound >= windows:
            break
    return 2 * faulty > windows


def blocked_word_faults(text: str, rules: ProseRules, boundary: str) -> Iterator[str]:
    if rules.blocked_words:
        words = "|".join(map(re.escape, sorted(rules.blocked_words, key=len, reverse=True)))
        found = re.findall(f"{boundary}(?:{words}){boundary}", text, re.IGNORECASE)
        if sum(map(len, found)) > rules.max_blocked * len(text):
            yield "blocked words"
