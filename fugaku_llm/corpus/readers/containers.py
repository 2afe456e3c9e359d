"""Compression and archives. Members are streamed, never unpacked, so nothing is written."""

import bz2
import gzip
import lzma
import re
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain
from typing import IO, Any, NamedTuple

from fugaku_llm.corpus.readers import kinds
from fugaku_llm.corpus.readers.base import HEAD_BYTES, Damaged, chunks_of, stream_of
from fugaku_llm.errors import UserError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

# Text shrinks 3 to 10 times. A file may expand to this allowance plus this multiple of its size.
EXPANSION_ALLOWANCE = 64 * 2**20
MAX_EXPANSION = 200
EXPANDS_TOO_FAR = (
    f"expands to more than {MAX_EXPANSION} times its size, which no ordinary text does."
)
_TYPICAL_EXPANSION = 3

_OPENERS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
    # pzstd starts with a skippable frame.
    rb"\x28\xb5\x2f\xfd|\x50\x2a\x4d\x18": partial(
        zstd.open, options={zstd.DecompressionParameter.window_log_max: 31}
    ),
}


class Member(NamedTuple):
    name: str
    size: int
    open: Callable[[], IO[bytes]]


def estimated_size(name: str, size: int) -> int:
    return size * _TYPICAL_EXPANSION if kinds.is_compressed(name) else size


def is_bomb(expanded: int, packed: int) -> bool:
    return expanded > EXPANSION_ALLOWANCE + MAX_EXPANSION * packed


def is_archive(head: bytes) -> bool:
    is_tar = head[257:262] == b"ustar" and b"\0" in head[:257]
    return is_tar or head.startswith((b"PK\x03\x04", b"PK\x05\x06"))


@contextmanager
def _unpacking() -> Iterator[None]:
    try:
        yield
    except (
        EOFError,
        OSError,
        lzma.LZMAError,
        tarfile.TarError,
        zipfile.BadZipFile,
        zlib.error,
        zstd.ZstdError,
    ) as error:
        # gzip and bz2 report bad data as an OSError too, but a failing disk has an errno.
        if isinstance(error, OSError) and error.errno:
            raise
        raise Damaged(
            "cut or corrupt file", f"is cut short or corrupt ({error}). Copy or download it again."
        ) from None


class Unpacker:
    """Opens what one file holds, and stops once that outgrows the bytes read from the file."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._expanded = 0

    def decompress(self, stream: IO[bytes]) -> tuple[IO[bytes], bytes]:
        """The content and its head. The first bytes decide, as browsers unzip without renaming."""
        stream, head = _peek(stream)
        for magic, opener in _OPENERS.items():
            if re.match(magic, head):
                return _peek(self._guarded(opener(stream), counted=True))
        return stream, head

    def members(self, stream: IO[bytes], head: bytes) -> Iterator[Member]:
        """An archive's regular files, in stored order. Links and devices are passed over."""
        with _unpacking():
            if not head.startswith(b"PK"):
                yield from self._tar_members(stream)
            elif stream.seekable():
                yield from self._zip_members(stream)
            else:
                raise Damaged("nested archive", "is a compressed zip file. Decompress it first.")

    def _zip_members(self, stream: IO[bytes]) -> Iterator[Member]:
        def open_member(info: zipfile.ZipInfo) -> IO[bytes]:
            if info.flag_bits & 1:
                raise Damaged("encrypted file", "needs a password. Unpack the archive first.")
            try:
                with _unpacking():
                    return self._guarded(archive.open(info), counted=True)
            except NotImplementedError as error:
                raise Damaged("unsupported zip", f"{error}. Unpack the archive first.") from None

        with zipfile.ZipFile(stream) as archive:
            for info in sorted(archive.infolist(), key=lambda info: info.header_offset):
                is_link = info.external_attr >> 28 == 0o12
                if not info.is_dir() and not is_link:
                    yield Member(_zip_name(info), info.file_size, partial(open_member, info))

    def _tar_members(self, stream: IO[bytes]) -> Iterator[Member]:
        def open_member(info: tarfile.TarInfo) -> IO[bytes]:
            return self._guarded(archive.extractfile(info), counted=info.issparse())

        mode: Any = "r:" if stream.seekable() else "r|"
        with tarfile.open(
            fileobj=stream, mode=mode, tarinfo=_StrictHeader, errors="backslashreplace"
        ) as archive:
            while info := archive.next():
                # tarfile would remember every header of a file with millions of members.
                archive.members.clear()  # type: ignore[attr-defined]
                if info.isfile():
                    name = info.name.removeprefix("./")
                    yield Member(name, info.size, partial(open_member, info))
        # A compressed stream's checksum comes last.
        for _ in chunks_of(stream):
            pass

    def _guarded(self, stream: Any, *, counted: bool) -> IO[bytes]:
        def chunks() -> Iterator[bytes]:
            with _unpacking():
                for chunk in chunks_of(stream):
                    self._expanded += len(chunk) * counted
                    if is_bomb(self._expanded, self._file.tell()):
                        raise UserError(
                            f"{self._file.name} {EXPANDS_TOO_FAR} If it is sound, unpack it and "
                            "name the unpacked files."
                        )
                    yield chunk

        return stream_of(chunks())


class _StrictHeader(tarfile.TarInfo):
    """tarfile takes a missing or broken header for the end of the archive."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Any:
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":
                raise
            raise EOFError(error) from None


def _zip_name(info: zipfile.ZipInfo) -> str:
    """Without the UTF-8 flag, a name is in the code page of whoever packed it."""
    name = info.filename
    if not info.flag_bits & 0x800:
        for encoding in ("utf-8", "cp932"):
            with suppress(UnicodeError):
                name = info.filename.encode("cp437").decode(encoding)
                break
    return name.replace("\\", "/")


def _peek(stream: IO[bytes]) -> tuple[IO[bytes], bytes]:
    if stream.seekable():
        head = stream.read(HEAD_BYTES)
        stream.seek(0)
        return stream, head

    def rest(damage: Damaged | None) -> Iterator[bytes]:
        if damage:
            raise damage
        yield from chunks_of(stream)

    start, damage = bytearray(), None
    try:
        for chunk in chunks_of(stream):
            start += chunk
            if len(start) >= HEAD_BYTES:
                break
    except Damaged as error:
        # Met again at its place in the stream, so that the records before it can be kept.
        if len(start) < 2**12:
            raise
        damage = error
    return stream_of(chain([bytes(start)], rest(damage))), bytes(start[:HEAD_BYTES])
