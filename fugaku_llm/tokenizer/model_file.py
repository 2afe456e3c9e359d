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

MODEL_FILE = "tokenizer.model"

schema: Any = sentencepiece_model_pb2
"""The message classes of a model file, which protobuf makes at run time."""

# Tried in turn when a model declares no end token.
_END_PIECES = ("</s>", "<EOD>", "<|endoftext|>", "<eos>")


class SentencePieceTokenizer(Tokenizer):
    def __init__(self, model: bytes, origin: str = "the tokenizer") -> None:
        self.model = model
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
        ends = [self._processor.eos_id(), *map(self._processor.piece_to_id, _END_PIECES)]
        usable = [end for end in ends if end not in (-1, self.unknown_id)]
        if not usable:
            raise UserError(
                f"{origin} has no token to end a document with. It needs an eos_id, or one of "
                f"the pieces {', '.join(_END_PIECES)}."
            )
        self.eos_id = usable[0]

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls(path.read_bytes(), str(path))
        except OSError as error:
            raise UserError(f"Cannot read {path}: {error.strerror}.") from None

    def encode_all(self, texts: list[str]) -> list[NDArray[np.int32]]:
        return self._processor.encode_as_numpy(texts, num_threads=1)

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
