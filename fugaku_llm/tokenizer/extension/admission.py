"""Which texts may become new pieces. None can occur in plain text, whose ids therefore stay."""

import re
import unicodedata

from fugaku_llm.tokenizer.unigram import LONGEST_PIECE

PLAIN = re.compile("[\0-\x7f\u2000-\u207f]")
"""ASCII, and the quotes and dashes that English is typeset with."""
_PLAIN_BYTES = re.compile(
    rb"([\x80\x81]?[\x80-\xbf])?([\0-\x7f]|\xe2[\x80\x81][\x80-\xbf])*(\xe2[\x80\x81]?)?"
)
_PART_OF_A_CHARACTER = re.compile(rb"( ?[\xc0-\xff])?[\x80-\xbf]*")


def admits_bytes(text: bytes) -> bool:
    """Whole characters, or a part of one. The pre-tokenizer has kept words apart."""
    if _PLAIN_BYTES.fullmatch(text):
        return False
    try:
        return len(text.decode()) <= LONGEST_PIECE
    except UnicodeDecodeError:
        return bool(_PART_OF_A_CHARACTER.fullmatch(text))


def admits_word(text: bytes) -> bool:
    """Letters, or punctuation, after at most one space. SentencePiece has no pre-tokenizer."""
    kinds = {unicodedata.category(character)[0] for character in text.decode().removeprefix(" ")}
    return (kinds <= {"L", "M"} or kinds <= {"P", "S"}) and admits_bytes(text)
