"""Project Gutenberg's plain texts, without the header, the credits and the licence."""

import re

_FLAGS = re.IGNORECASE | re.MULTILINE
START = re.compile(
    r"^ *\*{3} ?START OF (TH(E|IS) )?(COPYRIGHTED )?PROJECT GUTENBERG([^*]{0,300}\*{3}|.*)"
    # Until about 2002 the licence came first.
    r"|^ *\*END\*? ?THE SMALL PRINT!.*",
    _FLAGS,
)
_END = re.compile(
    r"^[ *]*(END OF (TH(E|IS) )?(COPYRIGHTED )?PROJECT GUTENBERG|START: FULL LICENSE)", _FLAGS
)
_CREDIT = re.compile(
    r"\W*(produced by|transcribed (from|by)|(this )?e-?(text|book) (was )?(prepared|produced))",
    re.IGNORECASE,
)
_EDITORS_NOTE = re.compile(
    r"project\s+gutenberg|gutenberg\.(org|net)|distributed\s+proofread"
    r"|\A\W*(original )?transcriber.?s.? note",
    re.IGNORECASE,
)
# Credits open a book, and the editors' notes lie among its first and last paragraphs.
_CREDIT_PARAGRAPHS = 3
_FRONT_PARAGRAPHS = 200
_BACK_PARAGRAPHS = 10


def body_of(text: str) -> str:
    if start := START.search(text):
        text = text[start.end() :]
    if end := _END.search(text):
        text = text[: end.start()]
    text = "\n".join(line.rstrip() for line in text.split("\n"))
    # Each paragraph keeps the blank lines after it.
    paragraphs = re.split(r"(?<=\n\n)(?=.)", text.strip("\n"))
    middle = range(_FRONT_PARAGRAPHS, len(paragraphs) - _BACK_PARAGRAPHS)
    kept = [
        paragraph
        for index, paragraph in enumerate(paragraphs)
        if not (index < _CREDIT_PARAGRAPHS and _CREDIT.match(paragraph))
        and (index in middle or not _EDITORS_NOTE.search(paragraph))
    ]
    return "".join(kept).rstrip()
