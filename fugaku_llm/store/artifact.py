"""A stage's folder in the store, named by a hash of everything that decides its content."""

import hashlib
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

from fugaku_llm.config.base import Record
from fugaku_llm.store.atomic import STORE
from fugaku_llm.store.contents import files_in, read_record, write_record

RESULTS = Path("results")


def digest_of(value: Any) -> str:
    """Sixteen hex digits that identify JSON-like data, whatever the order of its keys."""
    canonical = json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False)
    return hashlib.sha256(canonical.encode()).hexdigest()[:16]


class Artifact(Record):
    """`store/<stage>-<digest>/`. It is finished once its manifest exists."""

    stage: str
    digest: str

    @classmethod
    def of(cls, stage: str, version: int, **identity: Any) -> Self:
        """Name a stage's result by its settings and its inputs' digests.

        `version` changes only to correct a wrong result. Entries that are None are left out, so
        an optional input can be added later without moving the hashes of runs that lack it.
        """
        given = {key: value for key, value in identity.items() if value is not None}
        return cls(stage=stage, digest=digest_of([stage, version, given]))

    @property
    def path(self) -> Path:
        return STORE / f"{self.stage}-{self.digest}"

    @property
    def manifest(self) -> Path:
        return self.path / "manifest.json"

    @property
    def finished(self) -> bool:
        return self.manifest.exists()

    def finish(self, files: Iterable[Path] | None = None, /, **facts: Any) -> None:
        """Write the manifest. Call it last, when every other file is in place.

        It vouches for `files`, by default all in the folder, which must not change afterwards.
        """
        write_record(self.manifest, facts, files_in(self.path) if files is None else files)

    def facts(self) -> dict[str, Any]:
        return read_record(self.manifest)


def artifacts_in(content: Any) -> list[Artifact]:
    """Every artifact in a plan's JSON, whichever version wrote it."""
    if isinstance(content, dict) and content.keys() == Artifact.model_fields.keys():
        named = re.fullmatch(r"\w[\w.-]* [0-9a-f]{16}", "{stage} {digest}".format(**content))
        return [Artifact(**content)] if named else []
    if not isinstance(content, dict | list):
        return []
    values = content.values() if isinstance(content, dict) else content
    return list(dict.fromkeys(found for value in values for found in artifacts_in(value)))
