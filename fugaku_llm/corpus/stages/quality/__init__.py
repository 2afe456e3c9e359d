"""Drops documents by published heuristics, with the first broken rule as the reason."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from fugaku_llm.config.quality import QualityOptions
from fugaku_llm.corpus.document import Document
from fugaku_llm.corpus.stages import OnDrop, ignore_drop
from fugaku_llm.corpus.stages.quality.code import code_faults
from fugaku_llm.corpus.stages.quality.english import english_faults
from fugaku_llm.corpus.stages.quality.japanese import japanese_faults

_GUESS_CHARACTERS = 4000
_KANA = re.compile("[ぁ-ヺ]")
_CODE_LINE = re.compile(
    r"^(?:import |from \S+ import |#include|#!| *(?:def|class|return|fn|func) )"
    r"|[{}]$|\)[;:]$|^ *[\w.]+ = |^\W*\w+\(.*\)$",
    re.ASCII,
)


def quality(
    documents: Iterable[Document], *, on_drop: OnDrop = ignore_drop, **options: Any
) -> Iterator[Document]:
    settings = QualityOptions(**options)
    for document in documents:
        if fault := next(_faults(document.text, settings), None):
            on_drop(document, fault)
        else:
            yield document


def _faults(text: str, settings: QualityOptions) -> Iterator[str]:
    match settings.rules or _guess_rules(text[:_GUESS_CHARACTERS]):
        case "ja":
            yield from japanese_faults(text, settings.ja)
        case "code":
            yield from code_faults(text, settings.code)
        case "en":
            # A guess cannot tell English from French, which has other stop words.
            guessed = {} if settings.rules else {"min_stop_words": 0}
            yield from english_faults(text, settings.en.model_copy(update=guessed))


def _guess_rules(text: str) -> str | None:
    lines = [line for line in text.splitlines() if line.strip()]
    if sum(bool(_CODE_LINE.search(line)) for line in lines) > 0.1 * len(lines):
        return "code"
    if len(_KANA.findall(text)) > 0.05 * len(text):
        return "ja"
    return "en" if len(text.encode("ascii", "ignore")) > 0.8 * len(text) else None
