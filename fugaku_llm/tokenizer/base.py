"""What the rest of the pipeline needs from a tokenizer, whichever library runs it."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fugaku_llm.tokenizer.roles import Roles

SPACE_MARK = "\u2581"
"""What SentencePiece models conventionally write for a space."""


class Tokenizer(ABC):
    """Encoding adds no special token, and text that spells one, such as `</s>`, stays text."""

    vocab_size: int
    roles: Roles
    unknown_id: int | None
    checksum: str
    """SHA-256 of the file that defines the ids."""
    origin: str
    """What messages call it."""
    unspelt_bytes = b""
    """Those that have no piece, and that encoding leaves out."""

    @property
    def eos_id(self) -> int:
        return self.roles.end

    def with_roles(self, roles: Roles) -> Self:
        changed = copy.copy(self)
        changed.roles = roles
        return changed

    @abstractmethod
    def piece(self, token: int) -> str: ...

    @abstractmethod
    def id_of(self, piece: str) -> int | None: ...

    @abstractmethod
    def special_ids(self) -> set[int]:
        """The tokens that no text spells."""

    @abstractmethod
    def encode_all(self, texts: list[str]) -> list[NDArray[np.int32]]: ...

    def encode_utf8(self, texts: list[bytes]) -> list[NDArray[np.int32]]:
        return self.encode_all([text.decode() for text in texts])

    def encode(self, text: str) -> list[int]:
        return self.encode_all([text])[0].tolist()

    def encode_opened(self, text: str) -> list[int]:
        """After the start token, where the model expects one."""
        return [self.roles.opening] * self.roles.adds_start + self.encode(text)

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
