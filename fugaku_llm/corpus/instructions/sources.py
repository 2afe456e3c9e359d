"""Where a set of instructions lies: found offline, and fetched once if it is remote."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from fugaku_llm.config.base import Record
from fugaku_llm.config.instruct import InstructionSource
from fugaku_llm.corpus.instructions.conversations import Conversation, Records
from fugaku_llm.corpus.instructions.records import read_conversations, reading_options
from fugaku_llm.corpus.readers import kinds
from fugaku_llm.corpus.readers.fields import PROBED_ROWS
from fugaku_llm.corpus.readers.file import TABLES
from fugaku_llm.corpus.sources import files, huggingface, resolve, url
from fugaku_llm.corpus.sources.search import find_files
from fugaku_llm.errors import UserError
from fugaku_llm.progress import notify
from fugaku_llm.store import Artifact, atomic_path, sha256_of_file
from fugaku_llm.store.corrections import Corrections

_ROWS = "rows.jsonl"
_MOST_NAMED_FIELDS = 30
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d")


class Instructions(Record):
    settings: InstructionSource
    digests: dict[Path, str] = {}
    """The local files, in order, with their SHA-256."""
    download: Artifact | None = None

    @property
    def identity(self) -> dict[str, Any]:
        """All that decides the conversations."""
        content = self.download.digest if self.download else list(self.digests.values())
        keys = ("name", "format", "encoding", "columns", "quoting", "fields", "ignore_fields")
        return self.settings.identity(only=keys) | {"content": content}

    def read(self, dropped: Counter[str]) -> Iterator[Conversation]:
        digests, records = self.digests, Records(self.settings)
        if self.download:
            fetched = self.download.facts()["sha256"]
            digests = {self.download.path / name: digest for name, digest in fetched.items()}
        for path, digest in digests.items():
            yield from read_conversations(path, self.settings, records, dropped)
            if sha256_of_file(path) != digest:
                mend = f"Delete {self.download.path} and run" if self.download else "Run"
                raise UserError(f"{path} has changed since the run began. {mend} again.")
        if records.unread:
            names = ", ".join(name[:40] for name in islice(records.unread, _MOST_NAMED_FIELDS))
            notify("%s: these fields are not read: %s", self.settings.name, names)

    def try_first_records(self) -> None:
        """Let wrong field names stop a dry run, and not a job that has queued."""
        # Arrow is slow to import, and this runs whenever the workflow loads.
        for path in islice((p for p in self.digests if kinds.kind_of(p.name) != "parquet"), 1):
            found = read_conversations(path, self.settings, Records(self.settings), Counter())
            list(islice(found, PROBED_ROWS))


def _retyped_answers(source: InstructionSource, download: Artifact) -> str | None:
    """Told by what `datasets` has left in the fields that are learnt."""
    if not (source.dataset and (download.path / _ROWS).exists()):
        return None
    records, folder = Records(source), Path(source.dataset).expanduser()
    may_be_csv = not folder.is_dir() or any(
        kinds.kind_of(f.name) == "csv" for f in folder.rglob("*")
    )

    def is_retyped(name: str, value: Any) -> bool:
        ours = records.present({name: value})
        if value is None:
            return may_be_csv and bool(ours & {"instruction", "response"})
        guessed = type(value) is float or (type(value) in (int, bool) and may_be_csv)
        return bool(ours and (guessed or _TIMESTAMP.fullmatch(str(value))))

    with (download.path / _ROWS).open(errors="replace") as rows, suppress(ValueError):
        if any(is_retyped(*field) for row in map(json.loads, rows) for field in row.items()):
            return "a data set's texts that looked like numbers, dates or NA were changed"
    return None


def resolve_instructions(
    source: InstructionSource, corrections: Corrections | None = None
) -> Instructions:
    if source.path is None:
        fetched = resolve(source.files).download
        download = (corrections or Corrections()).name(
            "instructions",
            f"The download of '{source.name}'",
            partial(_retyped_answers, source),
            of=fetched and fetched.digest,
        )
        return Instructions(settings=source, download=download)
    try:
        found = find_files(source.path)
    except UserError as error:
        raise UserError(f"Instruct source '{source.name}': {error}") from None
    readable = (*TABLES, kinds.ARCHIVE)
    tables = [
        file
        for file in found
        if file.named or kinds.choose_format(file.name, source.format, named=False) in readable
    ]
    if not tables:
        raise UserError(
            f"Instruct source '{source.name}': {source.path} holds no JSON, CSV or Parquet file. "
            "Name files of another kind by a glob such as folder/*.dat, and set `format`."
        )
    if unread := sorted(file.name for file in set(found) - set(tables)):
        notify("%s: not read, being of another kind: %s", source.name, ", ".join(unread[:20]))
    return Instructions(
        settings=source, digests={Path(f.path): f.sha256 for f in files.describe(tables)}
    )


def fetch_instructions(source: InstructionSource, target: Artifact) -> None:
    folder, remote = target.path, source.files
    folder.mkdir(parents=True, exist_ok=True)
    if source.url:
        paths = [Path(file.path) for file in url.download(remote, resolve(remote), folder)["files"]]
    else:
        paths = [folder / _ROWS]
        with atomic_path(paths[0]) as draft, draft.open("w", encoding="utf-8") as file:
            for row in huggingface.read_rows(remote, folder, reading_options(source)):
                file.write(json.dumps(row, default=str) + "\n")
    target.finish(sha256={str(path.relative_to(folder)): sha256_of_file(path) for path in paths})
