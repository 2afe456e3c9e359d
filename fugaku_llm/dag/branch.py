"""What the parts of the workflow after pretraining have in common."""

from abc import abstractmethod
from pathlib import Path

from fugaku_llm.config.base import Record
from fugaku_llm.store import Artifact


class Branch(Record):
    """The plan of some rules that a config may switch on."""

    @abstractmethod
    def outputs(self) -> dict[str, list[Path]]:
        """The files that these rules add to each target."""

    @abstractmethod
    def links(self) -> dict[str, Path]:
        """The finished files to show, by their paths under `results/<name>/`."""


def shown_files(artifact: Artifact, under: str) -> dict[str, Path]:
    """Links to each file of a finished stage."""
    files = sorted(artifact.path.iterdir()) if artifact.finished else []
    shown = (file for file in files if file != artifact.manifest and file.name[0] != ".")
    return {f"{under}{file.name}": file for file in shown}
