"""SentencePiece models, ours or supplied."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray
from sentencepiece import SentencePieceProcessor, sentencepiece_model_pb2

from fugaku_llm.errors import UserError
from fugaku_llm.store import atomic_path
from fugaku_llm.tokenizer.base import SPACE_MARK, Tokenizer
from fugaku_llm.tokenizer.roles import END_PIECES, Roles, write_roles

MODEL_FILE = "tokenizer.model"

schema: Any = sentencepiece_model_pb2
"""The message classes of a model file, which protobuf makes at run time."""


class SentencePieceTokenizer(Tokenizer):
    def __init__(
        self, model: bytes, origin: str = "the tokenizer", *, needs_end: bool = True
    ) -> None:
        self.model, self.origin = model, origin
        self._processor = SentencePieceProcessor()
        try:
            self._processor.load_from_serialized_proto(model)
            # A file cut between two pieces would load, with a smaller vocabulary.
            whole = schema.ModelProto.FromString(model).HasField("normalizer_spec")
        except (DecodeError, RuntimeError, ValueError):
            whole = False
        if not whole:
            raise UserError(
                f"{origin} is not a SentencePiece model, or it is cut short. "
                "Give the whole `.model` file that SentencePiece wrote."
            )
        self.vocab_size = self._processor.vocab_size()
        self.unknown_id = self._processor.unk_id()
        self.checksum = hashlib.sha256(model).hexdigest()
        ends = [self._processor.eos_id(), *map(self.id_of, END_PIECES)]
        self.own_end = next((end for end in ends if end not in (None, -1, self.unknown_id)), None)
        """The end token by this file alone."""
        if self.own_end is not None:
            self.roles = Roles.plain(self.own_end)
        elif needs_end:
            raise UserError(
                f"{origin} has no token to end a document with. It needs an eos_id, or one of "
                f"the pieces {', '.join(END_PIECES)}."
            )

    @classmethod
    def read(cls, path: Path, *, needs_end: bool = True) -> Self:
        try:
            return cls(path.read_bytes(), str(path), needs_end=needs_end)
        except OSError as error:
            raise UserError(f"Cannot read {path}: {error.strerror}.") from None

    @property
    def is_bare(self) -> bool:
        """Whether the model's file says all there is to say."""
        return self.own_end is not None and self.roles == Roles.plain(self.own_end)

    def piece(self, token: int) -> str:
        return self._processor.id_to_piece(int(token))

    def id_of(self, piece: str) -> int | None:
        token = self._processor.piece_to_id(piece)
        return token if self.piece(token) == piece else None

    def special_ids(self) -> set[int]:
        controls = filter(self._processor.is_control, range(self.vocab_size))
        return {self._processor.unk_id(), *controls}

    def encode_all(self, texts: list[str]) -> list[NDArray[np.int32]]:
        return self._processor.encode_as_numpy(texts, num_threads=1)

    def encode_utf8(self, texts: list[bytes]) -> list[NDArray[np.int32]]:
        # A batch would go to a new thread, whose core has the pieces in no cache.
        return list(map(self._processor.encode_as_numpy, texts))

    def decode(self, ids: Sequence[int]) -> str:
        return self._processor.decode([int(token) for token in ids if token != self.eos_id])

    def piece_bytes(self) -> NDArray[np.int64]:
        return np.array([self._bytes_of(token) for token in range(self.vocab_size)], np.int64)

    def _bytes_of(self, token: int) -> int:
        if self._processor.is_byte(token):
            return 1
        if token in (self.eos_id, self.unknown_id) or self._processor.is_control(token):
            return 0
        return len(self._processor.id_to_piece(token).replace(SPACE_MARK, " ").encode())

    def is_fallback(self) -> NDArray[np.bool_]:
        return np.array([self._processor.is_byte(token) for token in range(self.vocab_size)])

    def save(self, folder: Path) -> None:
        with atomic_path(folder / MODEL_FILE) as draft:
            draft.write_bytes(self.model)
        if not self.is_bare:
            write_roles(folder, self.roles, self.piece)
