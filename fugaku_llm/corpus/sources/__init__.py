"""Where text comes from: resolve a source offline, download it once, then read it in parts."""

from collections import Counter
from collections.abc import Iterator

from fugaku_llm.config.sources import SourceSettings
from fugaku_llm.corpus import user_code
from fugaku_llm.corpus.document import Document
from fugaku_llm.corpus.sources import files, huggingface, pypi, python, spool, url
from fugaku_llm.corpus.sources.resolved import ResolvedSource
from fugaku_llm.errors import UserError
from fugaku_llm.store import Artifact

__all__ = ["ResolvedSource", "download", "read", "resolve", "resolve_validation"]

_VERSION = 1
_NOT_ABOUT_THE_TEXT = ("name", "language", "weight", "licence", "stages", "expected_bytes", "valid")
_ABOUT_READING = (
    *("format", "members", "text_field", "columns", "quoting", "encoding"),
    *("max_document_bytes", "damaged"),
)
# A wheel holds little text, and a small source should not be cut into many jobs.
_BYTES_PER_WHEEL = 2_000_000


def resolve(source: SourceSettings) -> ResolvedSource:
    """Identify a source's text without the network. `shards` sources have no text."""
    identity = source.identity(without=(*_NOT_ABOUT_THE_TEXT, "path"))
    if source.type == "files":
        return files.resolve(source, identity)
    size = source.expected_bytes or source.max_bytes
    if source.type in ("url", "pypi"):
        # Reading the same files in another way does not download them again.
        fetched = source.identity(without=(*_NOT_ABOUT_THE_TEXT, *_ABOUT_READING))
        size = size or _BYTES_PER_WHEEL * len(source.packages) or None
    elif source.type == "python":
        code = user_code.identify(str(source.use), source.options)
        fetched = identity = {**identity, "code": code}
    elif local := huggingface.local_files(source):
        fetched = identity = {**identity, "files": files.digest_of_files(local)}
        size = size or sum(file.size for file in local)
    else:
        fetched = identity
    download = Artifact.of("download", _VERSION, source=fetched)
    return ResolvedSource(
        identity=identity, size_bytes=size, listing=download.manifest, download=download
    )


def resolve_validation(source: SourceSettings) -> ResolvedSource:
    try:
        return resolve(source.validation())
    except UserError as error:
        raise UserError(f"{error}\nThis is about its key `valid`.") from None


def download(source: SourceSettings, resolved: ResolvedSource) -> None:
    """Fill and finish `resolved.download`. An interrupted download goes on where it can."""
    artifact = resolved.download
    if artifact is None or artifact.finished:
        return
    artifact.path.mkdir(parents=True, exist_ok=True)
    fetch = {"url": url, "pypi": pypi, "huggingface": huggingface, "python": python}[source.type]
    artifact.finish(**fetch.download(source, resolved, artifact.path))


def read(
    source: SourceSettings,
    resolved: ResolvedSource,
    part: int,
    parts: int,
    skipped: Counter[str],
    encodings: Counter[str] | None = None,
) -> Iterator[Document]:
    """One part's documents. The parts in order give the same for any number of `parts`.

    Every text is valid Unicode and not blank. What was left out is added to `skipped` by reason,
    and the documents to `encodings` by the one that they were found to be in.
    """
    if resolved.download and source.type in ("huggingface", "python"):
        return spool.read(resolved.download, part, parts, skipped)
    return files.read(source, resolved, part, parts, skipped, encodings)
