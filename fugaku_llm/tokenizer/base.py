"""What the rest of the pipeline needs from a tokenizer, whichever library runs it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

SPACE_MARK = "\u2581"
"""What SentencePiece models conventionally write for a space."""


class Tokenizer(ABC):
    """Encoding adds no special token, and text that spells one, such as `</s>`, stays text."""

    vocab_size: int
    eos_id: int
    """Ends every document."""
    unknown_id: int | None
    checksum: str
    """SHA-256 of the file that defines the ids."""

    @abstractmethod
    def encode_all(self, texts: list[str]) -> list[NDArray[np.int32]]: ...

    def encode(self, text: str) -> list[int]:
        return self.encode_all([text])[0].tolist()

    @abstractmethod
    def decode(self, ids: Sequence[int]) -> str:
        """Special tokens give no text."""

    @abstractmethod
    def piece_bytes(self) -> NDArray[np.int64]:
        """How many UTF-8 bytes of text each id stands for; 0 for special tokens."""

    @abstractmethod
    def is_fallback(self) -> NDArray[np.bool_]:
        """For each id, whether it spells a character that has no piece, in bytes."""

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Write the files that `load_tokenizer` reads."""

    @property
    def prefix_bytes(self) -> int:
        """The bytes that encoding puts before a text: 1 for a model with a dummy prefix."""
        return max(int(self.piece_bytes()[self.encode("a")].sum()) - 1, 0)
