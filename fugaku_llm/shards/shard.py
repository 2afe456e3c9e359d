"""One pair of `.bin` and `.idx` files in the store, and what is known about it."""

import os
from contextlib import suppress
from pathlib import Path

import numpy as np

from fugaku_llm.config.base import Record
from fugaku_llm.errors import UserError

SUFFIXES = (".bin", ".idx", ".npy")
"""Token ids, Megatron's index, and how often each id occurs."""


class Shard(Record):
    prefix: Path
    dtype: str
    tokens: int
    documents: int
    index_bytes: int
    tokenizer_checksum: str

    def file(self, suffix: str) -> Path:
        return self.prefix.with_suffix(suffix)

    @property
    def files(self) -> list[Path]:
        return [self.file(suffix) for suffix in SUFFIXES]

    @property
    def sizes(self) -> dict[str, int]:
        return {".bin": self.tokens * np.dtype(self.dtype).itemsize, ".idx": self.index_bytes}

    def check(self, suffixes: tuple[str, ...] = (".bin", ".idx")) -> None:
        """Refuse a file that is missing, or has not the size that it was written with."""
        sizes = self.sizes
        for suffix in suffixes:
            path = self.file(suffix)
            name = f"{path.readlink()} (linked from {path})" if path.is_symlink() else path
            remedy = f"Delete {path.parent} and run again."
            if not path.exists():
                raise UserError(f"{name} is missing. {remedy}")
            if (size := path.stat().st_size) != sizes[suffix]:
                raise UserError(
                    f"{name} is truncated or altered: it has {size:,} bytes instead of "
                    f"{sizes[suffix]:,}. {remedy}"
                )

    def read(self, start: int, count: int) -> np.ndarray:
        # Plain reads, as mapping thousands of files on every rank would strain a shared disk. The
        # open file tells its size, so that the path is looked up once.
        with suppress(FileNotFoundError), self.file(".bin").open("rb") as file:
            if os.fstat(file.fileno()).st_size == self.sizes[".bin"]:
                offset = start * np.dtype(self.dtype).itemsize
                return np.fromfile(file, self.dtype, count, offset=offset)
        self.check((".bin",))
        raise UserError(f"{self.file('.bin')} changed while it was read. Run the command again.")
