"""Drops documents that quote an evaluation set, whatever their case, width and punctuation."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fugaku_llm.config.stages import DecontaminateOptions
from fugaku_llm.corpus.document import Document
from fugaku_llm.corpus.hashing import ngram_hashes
from fugaku_llm.corpus.letters import HashSet, letters_of
from fugaku_llm.corpus.readers import read_records
from fugaku_llm.corpus.readers.fields import fold
from fugaku_llm.corpus.readers.file import EVALUATION_FILES
from fugaku_llm.corpus.stages import OnDrop, ignore_drop
from fugaku_llm.corpus.stages.task_data import scored_examples
from fugaku_llm.errors import UserError

# A set that has any of these fields is known by them alone: its choices and worked answers are
# everyday phrases. Any other set is known by all of its text.
_ITEM_FIELDS = frozenset(
    {"question", "context", "turns", "prompt", "text", "sentence"}
    | {"sentence_good", "sentence_bad", "good_sentence", "bad_sentence"}
)
# MMLU's files, for one, have no header.
_READING = replace(EVALUATION_FILES, usual_columns=_ITEM_FIELDS, header_optional=True)
# Anything shorter turns up by chance.
_SHORTEST_ITEM = 20


class _Items:
    """A long item is found by any `overlap` letters in a row, and a short one only whole."""

    def __init__(self, sets: Iterable[tuple[str, list[np.ndarray]]], overlap: int) -> None:
        self._overlap = overlap
        self._windows: dict[str, np.ndarray] = {}
        self._short: dict[int, list[tuple[np.ndarray, str]]] = defaultdict(list)
        for name, items in sets:
            windows = [self._windows.get(name, np.empty(0, np.uint64))]
            for item in items:
                if len(item) >= overlap:
                    windows.append(ngram_hashes(item, overlap))
                else:
                    start = int(ngram_hashes(item, _SHORTEST_ITEM)[0])
                    self._short[start].append((item, name))
            self._windows[name] = np.concatenate(windows)
        self._any_window = HashSet(np.concatenate(list(self._windows.values())))
        self._any_start = HashSet(np.fromiter(self._short, np.uint64))

    def quoted_in(self, text: str) -> str | None:
        """The name of a file with an item that the text quotes."""
        letters = letters_of(text)
        windows = ngram_hashes(letters, self._overlap)
        for place in self._any_window.find(windows)[:1]:
            return next(name for name, own in self._windows.items() if windows[place] in own)
        starts = ngram_hashes(letters, _SHORTEST_ITEM)
        for place in self._any_start.find(starts):
            for item, name in self._short[int(starts[place])]:
                if np.array_equal(letters[place : place + len(item)], item):
                    return name
        return None


def decontaminate(
    documents: Iterable[Document],
    *,
    on_drop: OnDrop = ignore_drop,
    fetched: Mapping[str, str] = {},
    **options: Any,
) -> Iterator[Document]:
    """`fetched` gives the folder in the store of each task that has no file of the user's."""
    settings = DecontaminateOptions(**options)
    files = map(Path, settings.paths)
    sets = [(file.name, _items_of(read_records(file, _READING), file)) for file in files]
    sets += [(name, _items_of(scored_examples(Path(at)), name)) for name, at in fetched.items()]
    items = _Items(sets, settings.overlap)
    for document in documents:
        if name := items.quoted_in(document.text):
            on_drop(document, f"quotes {name}")
        else:
            yield document


def _items_of(records: Iterable[Any], origin: Path | str) -> list[np.ndarray]:
    fields = [field for record in records for field in _texts(record, "")]
    known = [text for key, text in fields if fold(key) in _ITEM_FIELDS]
    # Identifiers and addresses are no test items.
    texts = known or [text for _, text in fields if " " in text or not text.isascii()]
    items = [item for item in map(letters_of, dict.fromkeys(texts)) if len(item) >= _SHORTEST_ITEM]
    if not items:
        raise UserError(
            f"decontaminate: {origin} has no text of {_SHORTEST_ITEM} letters or more to look for. "
            "Check that it is the evaluation set you meant."
        )
    return items


def _texts(value: Any, key: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, dict):
        for name, inner in value.items():
            yield from _texts(inner, name)
    elif isinstance(value, list):
        for inner in value:
            yield from _texts(inner, key)
