from collections.abc import Iterable, Iterator
from dataclasses import replace

from fugaku_llm import Document


def remove_markers(documents: Iterable[Document], markers: list[str]) -> Iterator[Document]:
    """JSQuAD and WikiText carry marks that their makers' tools left in the text."""
    for document in documents:
        text = document.text
        for marker in markers:
            text = text.replace(marker, "")
        yield replace(document, text=text)
