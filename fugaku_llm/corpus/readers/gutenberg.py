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
    r"\A\W*(produced by|transcribed (from|by)|(this )?e-?(text|book) (was )?(prepared|produced))"
    r"|project gutenberg|gutenberg\.(org|net)|distributed proofread",
    re.IGNORECASE,
)
_CREDIT_PARAGRAPHS = 4


def body_of(text: str) -> str:
    if start := START.search(text):
        text = text[start.end() :]
    if end := _END.search(text):
        text = text[: end.start()]
    # Each paragraph keeps the blank lines after it.
    *opening, rest = re.split(r"(?<=\n\n)(?=.)", text.strip("\n"), maxsplit=_CREDIT_PARAGRAPHS)
    kept = [paragraph for paragraph in opening if not _CREDIT.search(paragraph)]
    return "".join([*kept, rest]).strip("\n").rstrip()
