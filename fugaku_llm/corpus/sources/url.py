"""Files over HTTP: retried with back-off, resumed where they broke off, and checksummed."""

import re
from contextlib import suppress
from pathlib import Path, PurePosixPath
from time import sleep
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

from fugaku_llm.config.sources import SourceSettings
from fugaku_llm.corpus.readers import kinds
from fugaku_llm.corpus.sources.files import describe
from fugaku_llm.corpus.sources.resolved import ResolvedSource
from fugaku_llm.corpus.sources.search import Found
from fugaku_llm.errors import UserError
from fugaku_llm.progress import Progress, log
from fugaku_llm.store import read_json, sha256_of_file, write_json
from fugaku_llm.store.atomic import DamagedFile, sync

if TYPE_CHECKING:
    import requests

# Seconds before each further attempt. One that gets further than any before starts the list anew.
BACK_OFF = (1, 2, 4, 8, 16)
_TIMEOUT_SECONDS = 60
_LONGEST_RETRY_AFTER = 300
_TRANSIENT = {408, 425, 429, 500, 502, 503, 504}


class _TryAgain(Exception):
    def __init__(self, why: str, after: float = 0) -> None:
        super().__init__(why)
        self.after = after


def download(source: SourceSettings, resolved: ResolvedSource, folder: Path) -> dict[str, Any]:
    names = [_file_name(url) for url in source.url]
    found, digests = [], []
    for index, (url, name) in enumerate(zip(source.url, names, strict=True)):
        target = folder / str(index) / name
        expected = source.sha256[index] if source.sha256 else None
        kept = sha256_of_file(target) if target.exists() else None
        digests.append(kept if kept and expected in (None, kept) else _fetch(url, target, expected))
        found.append(Found(name if names.count(name) == 1 else f"{index}/{name}", target, True))
        if not expected:
            log.info("%s: to pin %s, give its sha256: %s", source.name, name, digests[-1])
    return {"files": describe(found, digests)}


def _file_name(url: str) -> str:
    name = PurePosixPath(unquote(urlsplit(url).path)).name
    return re.sub(r"[^\w.+-]", "_", name)[-60:].lstrip(".") or "index"


def _shown(url: str) -> str:
    """Without the password and query, which may hold a token, since logs get shared."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def _fetch(url: str, target: Path, expected: str | None) -> str:
    partial = target.with_name(".partial")
    partial.parent.mkdir(exist_ok=True)
    partial.touch()
    failures, furthest = 0, partial.stat().st_size
    while True:
        try:
            _attempt(url, partial, target.name, checksummed=bool(expected))
            break
        except _TryAgain as problem:
            if partial.stat().st_size > furthest:
                failures, furthest = 0, partial.stat().st_size
            if failures == len(BACK_OFF):
                raise UserError(
                    f"Could not download {_shown(url)}: {problem}. Check the address and the "
                    "network, then run again; what has arrived is kept."
                ) from None
            wait = max(BACK_OFF[failures], min(problem.after, _LONGEST_RETRY_AFTER))
            log.warning("%s: %s. Trying again in %g s.", _shown(url), problem, wait)
            sleep(wait)
            failures += 1
    digest = sha256_of_file(partial)
    if expected and digest != expected:
        partial.unlink()
        raise UserError(
            f"{_shown(url)} has SHA-256 {digest}, but the source's `sha256` says {expected}. "
            "Run again if the transfer was at fault; if the file has changed, update `sha256`."
        )
    sync(partial)
    partial.replace(target)
    return digest


def _attempt(url: str, partial: Path, name: str, *, checksummed: bool) -> None:
    import requests
    import urllib3

    note, version = partial.with_name(".version.json"), None
    with suppress(FileNotFoundError, DamagedFile):
        version = read_json(note)["version"]
    # Without a version or a checksum, nothing shows that the rest belongs to the same file.
    have = partial.stat().st_size if version or checksummed else 0
    headers = {"Accept-Encoding": "identity"}
    if have:
        headers |= {"Range": f"bytes={have}-"} | ({"If-Range": version} if version else {})
    try:
        with requests.get(url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS) as reply:
            if reply.headers.get("Content-Range") == f"bytes */{have}":
                # An earlier run was stopped after the last byte.
                return
            begins = re.match(r"bytes (\d+)-\d+/(\d+)?", reply.headers.get("Content-Range", ""))
            resumed = reply.status_code == 206
            fits = begins and int(begins[1]) == have and (not have or _version(reply) == version)
            if reply.status_code == 416 or (resumed and not fits):
                partial.write_bytes(b"")
                raise _TryAgain("the server could not resume")
            _check(reply, name)
            length = reply.headers.get("Content-Length", "")
            total = int(length) if length.isdecimal() else None
            if resumed and begins:
                total = int(begins[2]) if begins[2] else None
            with partial.open("ab" if resumed else "wb") as file:
                write_json(note, {"version": _version(reply)})
                with Progress(name, total, "B", done=file.tell()) as progress:
                    # Undecoded, so that offsets are the server's. Readers undo compression.
                    while chunk := reply.raw.read1(2**20, decode_content=False):
                        progress.advance(file.write(chunk))
                if total is not None and file.tell() < total:
                    raise _TryAgain("the transfer broke off")
    except (requests.exceptions.SSLError, requests.TooManyRedirects, ValueError) as error:
        raise UserError(f"Could not download {_shown(url)}: {type(error).__name__}.") from None
    except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
        raise _TryAgain(f"the connection failed ({type(error).__name__})") from None


def _version(reply: "requests.Response") -> str | None:
    tag = reply.headers.get("ETag")
    return tag if tag and not tag.startswith("W/") else reply.headers.get("Last-Modified")


def _check(reply: "requests.Response", name: str) -> None:
    answer = f"the server answered {reply.status_code} {reply.reason}"
    if reply.status_code in _TRANSIENT:
        after = reply.headers.get("Retry-After", "")
        raise _TryAgain(answer, int(after) if after.isdecimal() else 0)
    if reply.status_code not in (200, 206):
        raise UserError(f"Could not download {_shown(reply.url)}: {answer}. Check the address.")
    is_page = reply.headers.get("Content-Type", "").startswith("text/html")
    if is_page and kinds.kind_of(name) not in (None, "html"):
        raise UserError(
            f"{_shown(reply.url)} is a web page and not the file {name}. Give the address of the "
            "raw file, one that needs no login."
        )
