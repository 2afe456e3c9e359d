"""Local and downloaded files: list them once, then share them out among the parts."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from fugaku_llm.config.sources import SourceSettings
from fugaku_llm.corpus.document import Document
from fugaku_llm.corpus.readers import kinds, read_file
from fugaku_llm.corpus.readers.base import HEAD_BYTES
from fugaku_llm.corpus.readers.containers import estimated_size
from fugaku_llm.corpus.readers.fields import PROBED_ROWS
from fugaku_llm.corpus.readers.file import TABLES, is_corpus_file
from fugaku_llm.corpus.readers.texts import better_format
from fugaku_llm.corpus.sources.resolved import ResolvedSource, reading_options
from fugaku_llm.corpus.sources.search import Found, find_files
from fugaku_llm.errors import UserError
from fugaku_llm.progress import log, notify
from fugaku_llm.store import (
    STORE,
    digest_of,
    fingerprint_files,
    read_json,
    sha256_of_file,
    write_json,
)

# A job that cannot seek passes over all that precedes its range. Cutting such a file no more often
# than this keeps the total work in proportion to its size.
MAX_SLICES = 16
_LISTED_IN_FULL = 20
_SAMPLED = 3


class File(NamedTuple):
    name: str
    path: str
    named: bool
    sha256: str
    size: int
    modified: int
    changed: int


def describe(found: Sequence[Found], digests: Sequence[str] | None = None) -> list[File]:
    # Times first: an edit made while hashing then shows as a change.
    stamps = [_stamp(file.path) for file in found]
    digests = digests or fingerprint_files([file.path for file in found])
    return [
        File(file.name, str(file.path), file.named, digest, *stamp)
        for file, digest, stamp in zip(found, digests, stamps, strict=True)
    ]


def digest_of_files(files: Sequence[File]) -> str:
    return digest_of([[file.name, file.sha256] for file in files])


def _with_recognized(source: SourceSettings, found: list[Found]) -> list[Found]:
    """Also take the files of no known kind whose content is plainly a corpus, such as wiki_00.

    Planning must stay quick, so of names that differ only in digits a few stand for all.
    """
    series: dict[str, list[Found]] = defaultdict(list)
    for file in found:
        if not _format(source, file) and kinds.may_hold_data(file.name):
            series[re.sub(r"\d+", "0", file.path.name)].append(file)
    options, taken = reading_options(source), set[Found]()
    for files in series.values():
        if any(is_corpus_file(file.path, options) for file in files[:_SAMPLED]):
            taken.update(files)
    return [file._replace(named=True) if file in taken else file for file in found]


def _without_validation(source: SourceSettings, found: list[Found]) -> list[Found]:
    """`valid` may lie inside the source's own folder."""
    if not source.valid:
        return found
    held = {file.path.resolve() for file in find_files(source.valid)}
    if kept := [file for file in found if file.path.resolve() not in held]:
        return kept
    raise UserError(f"`valid` takes every file of {source.path}, which leaves none to train on.")


def resolve(
    source: SourceSettings, identity: dict[str, Any], *, by_content: bool = True
) -> ResolvedSource:
    try:
        found = _without_validation(source, find_files(str(source.path)))
    except UserError as error:
        raise UserError(f"Source '{source.name}': {error}") from None
    found = _with_recognized(source, found) if by_content else found
    unread = [file.name for file in found if not _format(source, file)]
    files = describe([file for file in found if _format(source, file)])
    if not files:
        holds = f"only {_some(unread)}" if unread else "no file"
        raise UserError(
            f"Source '{source.name}': {source.path} holds {holds}, so there is nothing to read. "
            "To read files of another kind, name them by a glob such as folder/*.dat, and set "
            "`format`."
        )
    identity = {**identity, "files": digest_of_files(files)}
    listing = STORE / "listings" / f"{digest_of([identity, source.path])}.json"
    content = {"files": [list(file) for file in files], "unread": unread}
    known = None
    with suppress(FileNotFoundError, UserError):
        known = read_json(listing)
    if known is None:
        _name_idle_keys(source, files)
        _try_first_rows(source, files[0])
    if known != content:
        write_json(listing, content)
    return ResolvedSource(identity=identity, size_bytes=sum(map(_size, files)), listing=listing)


def read(
    source: SourceSettings,
    resolved: ResolvedSource,
    part: int,
    parts: int,
    skipped: Counter[str],
    encodings: Counter[str] | None,
) -> Iterator[Document]:
    listing = read_json(resolved.listing)
    files = [File(*row) for row in listing["files"]]
    if part == 0 and (unread := listing.get("unread")):
        notify("%s: not read, being of another kind: %s", source.name, _some(unread))
        skipped.update(map(kinds.skip_reason, unread))

    options = reading_options(source)
    total, base, hinted = sum(map(_size, files)), 0, bool(source.format or part)
    for file in files:
        format = str(_format(source, file))
        start, stop = (_cut(total * n // parts - base, file, format) for n in (part, part + 1))
        base += _size(file)
        if start == stop:
            continue
        _check_unchanged(file, resolved)
        for document in read_file(
            Path(file.path), file.name, format, options, skipped, start, stop
        ):
            is_plain = format in ("text", kinds.UNKNOWN) and not document.meta
            if not hinted and is_plain and (better := better_format(document.text)):
                log.warning("%s: set `format: %s` to strip its markup.", file.path, better)
                hinted = True
            yield document
        _check_unchanged(file, resolved)
    if encodings is not None:
        encodings.update(options.encodings)


def paths_of(resolved: ResolvedSource) -> set[Path]:
    return {Path(File(*row).path).resolve() for row in read_json(resolved.listing)["files"]}


def formats_of(source: SourceSettings, resolved: ResolvedSource) -> dict[str, str]:
    """Each file's format, by its name. Of a download that is gone, its addresses must tell."""
    with suppress(FileNotFoundError, UserError):
        files = (File(*row) for row in read_json(resolved.listing)["files"])
        return {file.name: str(_format(source, file)) for file in files}
    names = (urlsplit(address).path for address in source.url)
    return {name: str(kinds.choose_format(name, source.format, named=True)) for name in names}


def _cut(offset: int, file: File, format: str) -> float:
    """Where in this file a boundary between parts falls. The last range runs to infinity."""
    size = _size(file)
    if offset >= size:
        return math.inf
    can_seek = format in ("jsonl", "parquet") and not kinds.is_compressed(file.name)
    step = 1 if can_seek else math.ceil(size / MAX_SLICES)
    return max(offset, 0) // step * step


def _format(source: SourceSettings, file: File | Found) -> str | None:
    return kinds.choose_format(file.name, source.format, named=file.named)


def _size(file: File) -> int:
    return max(estimated_size(file.name, file.size), 1)


def _stamp(path: Path) -> tuple[int, int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _check_unchanged(file: File, resolved: ResolvedSource) -> None:
    path = Path(file.path)
    with suppress(FileNotFoundError):
        untouched = _stamp(path) == (file.size, file.modified, file.changed)
        if untouched or sha256_of_file(path) == file.sha256:
            return
    if resolved.download:
        raise UserError(
            f"{path} is damaged or gone. Delete {resolved.download.path} and run again."
        )
    raise UserError(f"{path} changed or vanished during the run. Run again to use it as it is now.")


def _name_idle_keys(source: SourceSettings, files: Sequence[File]) -> None:
    formats = {_format(source, file) for file in files}
    needs = {
        "members": {kinds.ARCHIVE},
        "columns": {"csv"},
        "quoting": {"csv"},
        "text_field": TABLES,
    }
    for key in source.identity(only=tuple(needs)):
        if not source.format and formats.isdisjoint({*needs[key], kinds.ARCHIVE, kinds.UNKNOWN}):
            log.warning("Source '%s': `%s` has no effect on any of its files.", source.name, key)


def _try_first_rows(source: SourceSettings, file: File) -> None:
    """Let a wrong `text_field` or `encoding` stop a dry run, and not a job that has queued."""
    format = _format(source, file)
    if format in ("jsonl", "json", "csv", kinds.UNKNOWN) and source.damaged == "stop":
        rows = read_file(Path(file.path), file.name, format, reading_options(source), Counter())
        read_bytes = 0
        for document in islice(rows, PROBED_ROWS):
            if (read_bytes := read_bytes + len(document.text)) > HEAD_BYTES:
                break


def _some(names: Sequence[str]) -> str:
    more = len(names) - _LISTED_IN_FULL
    return ", ".join(names[:_LISTED_IN_FULL]) + (f" and {more:,} more" if more > 0 else "")
