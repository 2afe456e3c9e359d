"""From a row to its text."""

import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from fugaku_llm.corpus.document import Document
from fugaku_llm.corpus.readers.base import Damaged, Item, MissingField, Row, Unwanted

# A field that none of a file's first rows has is taken for a mistake in the config.
PROBED_ROWS = 1000


def fold(name: object) -> str:
    """A field's name, whatever its case, width and padding."""
    return unicodedata.normalize("NFKC", str(name)).strip().casefold()


def values_at(node: Any, path: str) -> list[Any]:
    """What a dotted path leads to, through any lists on the way."""
    if isinstance(node, list | tuple):
        return [value for element in node for value in values_at(element, path)]
    if not path:
        return [node]
    if not isinstance(node, dict):
        return []
    if path in node:
        return values_at(node[path], "")
    key, _, rest = path.partition(".")
    return values_at(node[key], rest) if key in node else []


def text_of(row: Any, fields: Sequence[str]) -> str:
    """The fields' texts, joined by line ends. Empty ones are left out."""
    values = [row] if isinstance(row, str) else [v for f in fields for v in values_at(row, f)]
    if not values:
        raise Unwanted("no text field")
    if not all(isinstance(value, str | None) for value in values):
        raise Unwanted("text field is not a string")
    if all(value is None for value in values):
        raise Unwanted("text field is null")
    return valid_unicode("\n".join(value.removeprefix("\ufeff") for value in values if value))


def valid_unicode(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise Unwanted("text has half a surrogate pair") from None
    return text


def meta_of(row: Any, fields: Sequence[str]) -> Row:
    """The row's other plain values, such as a URL or a score, for users' stages."""
    if not isinstance(row, dict):
        return {}
    return {k: v for k, v in row.items() if isinstance(v, str | int | float) and k not in fields}


def checked(items: Iterator[Item], fields: Sequence[str]) -> Iterator[Item]:
    """Pass on a file's rows, and stop if the first of them all lack one of the text fields."""
    unseen, rows = list(fields), 0
    present: dict[str, None] = {}
    for index, item in enumerate(items):
        if index == 0 and item.place != ":1":
            # This job has skipped the first rows, which are another's to check.
            unseen = []
        if unseen:
            with suppress(Damaged, Unwanted):
                row = item.load()
                rows += 1
                unseen = [f for f in unseen if not _has(row, f)]
                if unseen and len(present) < 30:
                    present.update(dict.fromkeys(islice(_paths(row), 1000)))
        if unseen and rows >= PROBED_ROWS:
            break
        yield item
    if unseen and rows:
        raise MissingField(unseen[0], list(present))


def _has(row: Any, field: str) -> bool:
    if isinstance(row, str | Document):
        return True
    return any(not isinstance(value, dict) for value in values_at(row, field))


def _paths(node: Any, prefix: str = "") -> Iterator[str]:
    if isinstance(node, dict):
        for key, value in node.items():
            yield from _paths(value, f"{prefix}.{key}" if prefix else str(key))
    elif isinstance(node, list) and node:
        for element in node[:3]:
            yield from _paths(element, prefix)
    elif prefix:
        yield prefix
