"""Hugging Face's tokenizer.json."""

import hashlib
import json
import re
import secrets
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import tokenizers
from numpy.typing import NDArray

from fugaku_llm.errors import UserError
from fugaku_llm.tokenizer.base import SPACE_MARK, Tokenizer
from fugaku_llm.tokenizer.roles import read_object, write_roles, write_text

JSON_FILE = "tokenizer.json"

BYTE_PIECE = re.compile(r"<0x[0-9A-F]{2}>")
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
BYTE_OF = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(0x100 + number): byte for number, byte in enumerate(sorted({*range(256)} - {*_PRINTABLE}))
}
"""The character in which a byte-level vocabulary spells each byte."""


def added_start(definition: dict[str, Any]) -> int | None:
    """The token that a tokenizer.json puts before every text."""
    whole = definition.get("post_processor") or {}
    for processor in whole.get("processors", [whole]):
        match processor:
            case {"single": [{"SpecialToken": {"id": name}}, *_], "special_tokens": tokens}:
                return int(tokens[name]["ids"][0])
            case {"cls": [_, int(token)]}:
                return token
    return None


def _canonical(definition: dict[str, Any]) -> str:
    """Without what would add, cut or shuffle tokens."""
    definition = definition | dict.fromkeys(("post_processor", "truncation", "padding"))
    if "dropout" in definition["model"]:
        definition["model"] = definition["model"] | {"dropout": None}
    return json.dumps(definition, ensure_ascii=False)


def write_definition(folder: Path, definition: dict[str, Any], tokenizer: Tokenizer) -> None:
    """Write the files from which Transformers loads a tokenizer exactly as defined."""
    if tokenizer.roles.adds_start:
        piece = tokenizer.piece(start := tokenizer.roles.opening)
        opening = {"SpecialToken": {"id": piece, "type_id": 0}}
        first, second = ([opening, {"Sequence": {"id": text, "type_id": 0}}] for text in "AB")
        definition["post_processor"] = {
            "type": "TemplateProcessing",
            "single": first,
            "pair": first + second,
            "special_tokens": {piece: {"id": piece, "ids": [start], "tokens": [piece]}},
        }
    write_text(folder / JSON_FILE, json.dumps(definition, ensure_ascii=False))
    write_roles(folder, tokenizer.roles, tokenizer.piece)


class JsonTokenizer(Tokenizer):
    """Its roles come from other files, through `with_roles`."""

    SECRET = f"x{secrets.token_hex(12)}x"
    """Occurs in no text, and in no result."""

    def __init__(self, definition: dict[str, Any], origin: str) -> None:
        self._definition, self.origin = _canonical(definition), origin
        self._backend = self._build()
        self.byte_level = '"ByteLevel"' in json.dumps(definition.get("decoder"))
        self.vocab_size = max(self._backend.get_vocab().values(), default=-1) + 1
        self.checksum = hashlib.sha256(self._definition.encode()).hexdigest()
        model = definition["model"]
        self.unknown_id = model.get("unk_id", self.id_of(model.get("unk_token") or ""))
        if self.byte_level and self.unknown_id is None:
            self.unspelt_bytes = bytes(b for c, b in BYTE_OF.items() if self.id_of(c) is None)

    def _build(self) -> tokenizers.Tokenizer:
        try:
            backend = tokenizers.Tokenizer.from_str(self._definition)
        except Exception as error:  # The library raises nothing narrower.
            raise UserError(f"{self.origin} is not a usable tokenizer: {error}.") from None
        backend.encode_special_tokens = True
        return backend

    def definition(self) -> dict[str, Any]:
        return json.loads(self._definition)

    def redefined(self, definition: dict[str, Any]) -> Self:
        return type(self)(definition, self.origin).with_roles(self.roles)

    def is_in(self, file: Path) -> bool:
        """Whether this file alone gives the same ids."""
        return file.exists() and _canonical(read_object(file)) == self._definition

    def piece(self, token: int) -> str:
        return self._backend.id_to_token(int(token)) or ""

    def id_of(self, piece: str) -> int | None:
        return self._backend.token_to_id(piece)

    def special_ids(self) -> set[int]:
        return {n for n, token in self._backend.get_added_tokens_decoder().items() if token.special}

    def stand_in(self, token: int) -> str:
        """What `encode_marked` reads as this special token."""
        return f"<{self.SECRET}{token}>"

    @cached_property
    def _marking(self) -> tuple[tokenizers.Tokenizer, dict[int, int]]:
        """A copy that knows the stand-ins, and the id that each of its own new ids stands for.

        Encoding the text between markers piecemeal would put spaces in other places.
        """
        backend, added = self._build(), self._backend.get_added_tokens_decoder()
        flags = ("single_word", "lstrip", "rstrip", "normalized")
        backend.add_tokens(
            [
                tokenizers.AddedToken(self.stand_in(n), **{f: getattr(added[n], f) for f in flags})
                for n in self.special_ids()
            ]
        )
        ids = {token.content: n for n, token in backend.get_added_tokens_decoder().items()}
        return backend, {ids[self.stand_in(n)]: n for n in self.special_ids()}

    def encode_marked(self, text: str) -> list[int]:
        backend, meant = self._marking
        return [meant.get(n, n) for n in backend.encode(text, add_special_tokens=False).ids]

    def encode_opened(self, text: str) -> list[int]:
        if not self.roles.adds_start:
            return self.encode(text)
        return self.encode_marked(self.stand_in(self.roles.opening) + text)

    def encode_all(self, texts: list[str]) -> list[NDArray[np.int32]]:
        encodings = self._backend.encode_batch_fast(texts, add_special_tokens=False)
        return [np.array(encoding.ids, np.int32) for encoding in encodings]

    def decode(self, ids: Sequence[int]) -> str:
        return self._backend.decode([int(token) for token in ids if token != self.eos_id])

    def piece_bytes(self) -> NDArray[np.int64]:
        sizes = np.zeros(self.vocab_size, np.int64)
        for piece, token in self._backend.get_vocab().items():
            if self.byte_level:
                sizes[token] = len(piece)
            elif BYTE_PIECE.fullmatch(piece):
                sizes[token] = 1
            else:
                sizes[token] = len(piece.replace(SPACE_MARK, " ").encode())
        for token, added in self._backend.get_added_tokens_decoder().items():
            sizes[token] = 0 if added.special else len(added.content.encode())
        sizes[self.eos_id] = 0
        return sizes

    def is_fallback(self) -> NDArray[np.bool_]:
        # Part of a character decodes as U+FFFD.
        return np.array(["\ufffd" in self._backend.decode([i]) for i in range(self.vocab_size)])

    def save(self, folder: Path) -> None:
        write_definition(folder, self.definition(), self)
