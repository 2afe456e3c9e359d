"""Runs a user's function as a stage, and checks what it yields."""

from collections.abc import Iterable, Iterator

from fugaku_llm.corpus import user_code
from fugaku_llm.corpus.document import Document
from fugaku_llm.corpus.records import Step
from fugaku_llm.errors import UserError


def users_stage(step: Step, documents: Iterator[Document]) -> Iterator[Document]:
    """What the function yields, less the documents that it has left blank."""
    function = user_code.load(step.use, *step.files.values())
    with user_code.blamed(step.use):
        results = function(documents, **step.options)
        if not isinstance(results, Iterable):
            raise UserError(
                f"{step.use} returned {type(results).__name__}. A stage takes an iterator of "
                "documents and yields those to keep."
            )
        for document in results:
            if problem := _problem(document):
                raise UserError(f"{step.use} yielded {problem}")
            if document.text.strip():
                yield document


def _problem(document: object) -> str | None:
    if not isinstance(document, Document):
        return (
            f"{type(document).__name__}, not a Document. To change a text, yield "
            "dataclasses.replace(document, text=...)."
        )
    for name, kind in (("id", str), ("text", str), ("meta", dict)):
        if not isinstance(value := getattr(document, name), kind):
            return (
                f"document {document.id!r} with {type(value).__name__} as its {name}, "
                f"which must be {kind.__name__}."
            )
    try:
        document.text.encode()
    except UnicodeEncodeError as error:
        return f"document {document.id!r} with half a surrogate pair at character {error.start}."
    return None
