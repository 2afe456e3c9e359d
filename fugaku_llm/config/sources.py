"""The `sources` list: where text comes from, and how its files are read."""

import codecs
import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, model_validator

from fugaku_llm.config.base import Count, KeyProblem, Name, NonNegative, Section, Text
from fugaku_llm.config.stages import StageSettings

SourceType = Literal["files", "url", "huggingface", "pypi", "shards", "python"]
Format = Literal[
    "text",
    "jsonl",
    "json",
    "csv",
    "parquet",
    "html",
    "warc",
    "wet",
    "aozora",
    "gutenberg",
    "gettext",
    "wikiextractor",
]

ENCODING_NAMES = {"windows-31j": "cp932", "cp51932": "euc_jp", "windows-874": "cp874"}
"""Those of Windows and the web that Python lacks."""

_COMMON_KEYS = {"name", "type", "language", "weight", "licence"}
_TEXT_KEYS = {"stages", "valid", "text_field", "max_document_bytes", "damaged"}
_FILE_KEYS = {*_TEXT_KEYS, "format", "encoding", "members", "columns", "quoting"}
_CAP_KEYS = {"max_documents", "max_bytes", "expected_bytes"}
_HUB_KEYS = {"subset", "split", "revision", "data_files", "streaming"}
# Each type's one required key, and the optional keys beside the common ones.
_KEYS: dict[str, tuple[str, set[str]]] = {
    "files": ("path", _FILE_KEYS),
    "url": ("url", {*_FILE_KEYS, "sha256", "expected_bytes"}),
    "pypi": ("packages", _FILE_KEYS),
    "huggingface": ("dataset", _TEXT_KEYS | _CAP_KEYS | _HUB_KEYS),
    "python": ("use", {*_TEXT_KEYS, *_CAP_KEYS, "options"}),
    "shards": ("path", set()),
}


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _sha256(digest: str) -> str:
    digest = digest.strip().lower().removeprefix("sha256:")
    if not re.fullmatch("[0-9a-f]{64}", digest):
        raise ValueError("expected 64 hexadecimal digits, as `sha256sum FILE` prints them")
    return digest


def _address(url: str) -> str:
    if not re.fullmatch(r"https?://[^\s/]\S*", url):
        raise ValueError(f"{url!r} is no http:// or https:// address. Use `path` for local files.")
    return url


def _requirement(pin: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]*==[0-9][\w.!+]*", pin, re.ASCII):
        raise ValueError(f"expected a name and an exact version, such as Trac==1.6, got {pin!r}")
    return pin


def _encoding(name: str) -> str:
    if name.lower() == "auto":
        return "auto"
    name = ENCODING_NAMES.get(name.lower(), name)
    try:
        "".encode(name)
    except LookupError:
        raise ValueError(
            f"unknown encoding {name!r}. Use auto, utf-8, utf-16, cp932, euc-jp, iso-2022-jp, "
            "latin-1 or another of Python's codecs."
        ) from None
    return codecs.lookup(name).name


Sha256 = Annotated[str, AfterValidator(_sha256)]
Texts = Annotated[list[Text], BeforeValidator(_as_list)]


class PackageSettings(Section):
    """One wheel of a `pypi` source."""

    pin: Annotated[str, AfterValidator(_requirement)]
    """The package and its exact version, as in `Trac==1.6`."""
    sha256: Sha256
    """The wheel's checksum."""
    platform: Text = "any"
    """The wheel's platform tag, for a package that has no pure Python wheel."""
    python: Text = "3.11"
    """The Python version that the wheel is chosen for, whichever one is running."""


class SourceSettings(Section):
    """One body of text with its own weight, held-out split and scores."""

    name: Name
    """Names the source's folders and its rows in the report."""
    type: SourceType = "files"
    """Follows from `path`, `url`, `dataset`, `packages` or `use`, except for `shards`."""
    language: Text | None = None
    """ja, en, code, math or any other tag. It chooses the quality rules and the tokenizer group."""
    weight: NonNegative | None = None
    """Share of the training tokens. By default sources count by their size. 0 suits a source that
    only `train.decay_weights` draws on."""
    licence: str | None = None
    """Recorded with the results."""
    stages: list[StageSettings] | None = None
    """Replaces the run's list of cleaning stages for this source."""
    valid: Text | None = None
    """Its own validation files, in place of a held-out share: a local file, folder or glob. They
    are read like the source, pass no stage, and are never trained on."""

    path: Text | None = None
    """files, shards: a file, a folder or a glob."""
    url: Annotated[list[Annotated[str, AfterValidator(_address)]], BeforeValidator(_as_list)] = []
    """url: one address or several."""
    sha256: Annotated[list[Sha256], BeforeValidator(_as_list)] = []
    """url: one checksum for each address."""
    packages: Annotated[list[PackageSettings], BeforeValidator(_as_list)] = []
    """pypi: the wheels to take text from."""
    dataset: Text | None = None
    """huggingface: a data set's name on the Hub, or a local folder."""
    subset: Text | None = None
    """huggingface: the data set's configuration."""
    split: Text = "train"
    """huggingface: the split to read."""
    revision: Text | None = None
    """huggingface: a branch, tag or commit."""
    data_files: Texts = []
    """huggingface: globs that choose among the data set's files."""
    streaming: bool = True
    """huggingface: fetch only what is read. false first fetches the whole subset to the cache."""
    use: Text | None = None
    """python: a generator, as `my.py:function` or `package.module:function`."""
    options: dict[str, JsonValue] = Field(default_factory=dict)
    """python: the generator's keyword arguments."""
    max_documents: Count | None = None
    """huggingface, python: stop after this many documents."""
    max_bytes: Count | None = None
    """huggingface, python: stop once the texts reach this size in UTF-8."""
    expected_bytes: Count | None = None
    """url, huggingface, python: roughly how much text will come. It only sizes the jobs."""

    format: Format | None = None
    """By default each file's extension and first bytes decide."""
    members: Texts = []
    """Globs that choose among the files inside archives and wheels."""
    text_field: Annotated[Texts, Field(min_length=1)] = ["text"]
    """A row's text. A list is joined by line ends; a dotted path walks nested JSON and lists."""
    columns: Texts = []
    """csv: the columns' names, for files that have no header."""
    quoting: bool | None = None
    """csv: whether quotation marks enclose cells. By default the content decides."""
    encoding: Annotated[str, AfterValidator(_encoding)] = "auto"
    """auto recognises UTF-8, UTF-16, UTF-32, CP932, EUC-JP, ISO-2022-JP and Latin-1."""
    max_document_bytes: Count = 20_000_000
    """The largest text file, line, row or record."""
    damaged: Literal["stop", "skip"] = "stop"
    """What to do at a cut, malformed, undecodable or oversized file or row. skip counts them."""

    @property
    def tag(self) -> str | None:
        """The language without its region or script: ja for ja-JP."""
        return re.split("[-_]", self.language.lower())[0] if self.language else None

    def validation(self) -> "SourceSettings":
        """The files of `valid`, as a source."""
        keys = self.identity(only=("name", *(_FILE_KEYS - {"stages", "valid", "members"})))
        return SourceSettings.model_validate(keys | {"path": self.valid})

    @model_validator(mode="before")
    @classmethod
    def _infer_type(cls, given: Any) -> Any:
        if isinstance(given, str):
            raise ValueError(f"expected keys, as in {{name: my-text, path: {given}}}")
        if isinstance(given, dict) and "type" not in given:
            kind = next((kind for kind, (key, _) in _KEYS.items() if given.get(key)), "files")
            return {**given, "type": kind}
        return given

    @model_validator(mode="after")
    def _check_keys(self) -> Self:
        required, optional = _KEYS[self.type]
        if not getattr(self, required):
            raise KeyProblem(required, f"a source of type {self.type} needs this key")
        for key in sorted(self.identity().keys() - _COMMON_KEYS - optional - {required}):
            takers = [kind for kind, (one, more) in _KEYS.items() if key == one or key in more]
            raise KeyProblem(
                key, f"does not apply to type {self.type}, only to: {', '.join(takers)}"
            )
        if self.columns and (absent := [f for f in self.text_field if f not in self.columns]):
            raise KeyProblem("columns", f"none is the text field '{absent[0]}'. Set `text_field`.")
        if self.sha256 and len(self.sha256) != len(self.url):
            raise KeyProblem(
                "sha256", f"give one checksum per address: {len(self.sha256)} for {len(self.url)}"
            )
        return self
