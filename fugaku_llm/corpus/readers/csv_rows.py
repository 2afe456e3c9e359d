"""CSV and TSV as spreadsheets save them: any separator, title rows, blank rows."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from fugaku_llm.corpus.readers.base import (
    Damaged,
    Entry,
    Item,
    MissingField,
    Options,
    Row,
    Unwanted,
    too_large,
)
from fugaku_llm.corpus.readers.fields import fold
from fugaku_llm.corpus.readers.lines import Text

_SEPARATORS = ",\t;|"
_NO_SEPARATOR = "\x1f"
_ROWS_BEFORE_HEADER = 50


class _Layout(NamedTuple):
    dialect: dict[str, Any]
    header_row: int
    header: list[str]


def items(entry: Entry, options: Options) -> Iterator[Item]:
    # Whole rows are limited below; the module's own limit is 128 kB a cell.
    csv.field_size_limit(2**31 - 1)
    text = Text(entry, options)
    if not text.head.strip():
        return
    layout = _find_layout(text.head, options.text_field)
    columns = _column_names(layout.header, options.text_field)
    offset, place, in_row = 0, "", False

    def lines() -> Iterator[str]:
        nonlocal offset, place, in_row
        for line in text.lines():
            if not in_row:
                offset, place, in_row = line.offset, line.place, True
            if line.offset - offset > options.max_document_bytes:
                too_large(options.max_document_bytes, place)
            content = text.decode(line)
            if content != "\x1a":
                yield content.rstrip("\r\n") + "\n"

    number = 0
    try:
        for index, cells in enumerate(csv.reader(lines(), strict=True, **layout.dialect)):
            in_row = False
            if index > layout.header_row:
                number += any(cells)
                yield Item(offset, f":{number}", partial(_row, cells, layout, columns, place))
    except csv.Error as error:
        raise Damaged(
            "malformed CSV",
            f'has a stray or unclosed quote, or is cut short ({error}). Inside quotes, write "".',
            place,
        ) from None


def _row(cells: list[str], layout: _Layout, columns: list[str], place: str) -> Row:
    if not any(cell.strip() for cell in cells):
        raise Unwanted("blank line")
    if cells == layout.header:
        raise Unwanted("repeated header")
    if any(cell.strip() for cell in cells[len(columns) :]):
        raise Damaged(
            "malformed CSV",
            f"has {len(cells)} cells, but the header has {len(columns)}. Put text that holds "
            f"{layout.dialect['delimiter']!r} in double quotes.",
            place,
        )
    return {name: cell for name, cell in zip(columns, cells, strict=False) if name}


def _column_names(header: list[str], fields: Sequence[str]) -> list[str]:
    """The header, with the text columns spelt as the config spells them."""
    names = [cell.strip() for cell in header]
    for field in fields:
        found = [i for i, name in enumerate(names) if name == field] or [
            i for i, name in enumerate(names) if fold(name) == fold(field)
        ]
        if not found:
            raise MissingField(field, names)
        if len(found) > 1:
            raise Damaged("malformed CSV", f"has {len(found)} columns '{field}'. Rename one.")
        names[found[0]] = field
    return names


def _first_rows(head: str, count: int, **dialect: Any) -> list[list[str]]:
    return list(islice(csv.reader(io.StringIO(head, newline=None), **dialect), count))


def _find_layout(head: str, fields: Sequence[str]) -> _Layout:
    """The header is the first row that names the text fields; its separator is the file's."""
    wanted = set(map(fold, fields))
    candidates = []
    for separator in _SEPARATORS:
        rows = _first_rows(head, _ROWS_BEFORE_HEADER, delimiter=separator, skipinitialspace=True)
        widest = max((sum(map(bool, row)) for row in rows[:10]), default=0)
        for index, row in enumerate(rows):
            filled = sum(map(bool, row))
            named = wanted <= set(map(fold, row)) if wanted else filled == widest
            if named and not re.fullmatch("sep=.?", "".join(row)):
                candidates.append(((min(filled, 2), -index, len(row)), separator, index))
                if filled > 1:
                    break
    if not candidates and not fields:
        raise Damaged("malformed CSV", "has no header row.")
    if not candidates:
        present = [cell.strip() for cell in _find_layout(head, ()).header]
        absent = next((f for f in fields if fold(f) not in map(fold, present)), fields[0])
        raise MissingField(absent, present)

    (_, _, width), separator, index = max(candidates, key=lambda candidate: candidate[0])
    dialect: dict[str, Any] = {"delimiter": separator if width > 1 else _NO_SEPARATOR}
    header = _first_rows(head, index + 1, **dialect)[index]
    if width > 1 and all(cell.startswith(" ") for cell in header[1:]):
        dialect["skipinitialspace"] = True
    if dialect["delimiter"] == "\t" and _has_bare_quotes(head):
        dialect["quoting"] = csv.QUOTE_NONE
    return _Layout(dialect, index, _first_rows(head, index + 1, **dialect)[index])


def _has_bare_quotes(head: str) -> bool:
    """Programs write TSV with no quoting at all, where spreadsheets quote as in CSV."""
    try:
        _first_rows(head, len(head), delimiter="\t", strict=True)
    except csv.Error as error:
        return "expected after" in str(error)
    return False
