"""Makes texts that look the same be the same. Spacing within and between lines is left alone."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, Literal

from fugaku_llm.config.stages import NormalizeOptions
from fugaku_llm.corpus.document import Document
from fugaku_llm.corpus.stages import OnDrop, ignore_drop

_LINE_END = re.compile("\r\n?")
# Controls, soft hyphens, zero-width spaces and byte-order marks. Joiners and variation selectors
# stay, since they choose an emoji or the form of a kanji.
_INVISIBLE = re.compile("[\x00-\x08\x0e-\x1f\x7f-\x84\x86-\x9f\xad\u200b\u2060\ufeff]+")
_MARKS = "".join(filter(unicodedata.combining, map(chr, range(0x300, 0x3100))))
# Every Unicode form would turn compatibility kanji into others, and so misspell names. And Python
# sorts a pile of combining marks in quadratic time.
_LEFT_ALONE = re.compile(f"([\uf900-\ufaff\U0002f800-\U0002fa1f]+|[{_MARKS}]{{30,}})")


def normalize(
    documents: Iterable[Document], *, on_drop: OnDrop = ignore_drop, **options: Any
) -> Iterator[Document]:
    form = NormalizeOptions(**options).form
    for document in documents:
        text = _INVISIBLE.sub("", document.text)
        if "\r" in text:
            text = _LINE_END.sub("\n", text)
        if form != "none":
            text = _in_form(form, text)
        if text := _trim(text):
            yield document if text == document.text else replace(document, text=text)
        else:
            on_drop(document, "empty")


def _in_form(form: Literal["NFC", "NFKC"], text: str) -> str:
    if unicodedata.is_normalized(form, text):
        return text
    pieces = _LEFT_ALONE.split(text)
    pieces[::2] = [unicodedata.normalize(form, piece) for piece in pieces[::2]]
    return "".join(pieces)


def _trim(text: str) -> str:
    """Remove blank lines at both ends, but not the first line's indentation."""
    text = text.rstrip()
    first_letter = len(text) - len(text.lstrip())
    return text[text.rfind("\n", 0, first_letter) + 1 :]
