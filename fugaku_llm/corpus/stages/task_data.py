"""A benchmark's data in the store: its name there, and the examples that may be scored."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from fugaku_llm.store import Artifact, fingerprint_files, read_json

EXAMPLES = "examples.json"
"""The splits `test` and `train` of a ready task. Any other has what `datasets` saves."""

_VERSION = 1


def name_task_data(name: str, files: Sequence[Path] = (), shots: Sequence[Path] = ()) -> Artifact:
    digests = {"files": fingerprint_files(files), "shot_files": fingerprint_files(shots)}
    return Artifact.of("task", _VERSION, name=name, **digests)


def scored_examples(folder: Path) -> Iterator[dict[str, Any]]:
    """All but the training splits, unless a data set has no other."""
    import pyarrow as pa

    if (folder / EXAMPLES).exists():
        yield from read_json(folder / EXAMPLES)["test"]
    for data_set in sorted(folder.glob("[!.]*/")):
        files = sorted(data_set.rglob("*.arrow"))
        for file in [file for file in files if "train" not in file.parent.name] or files:
            with pa.ipc.open_stream(file) as batches:
                yield from (row for batch in batches for row in batch.to_pylist())
