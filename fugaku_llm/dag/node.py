"""One result in the workflow's graph. Targets, links, mending and placement loop over these."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from fugaku_llm.config.run import Settings
from fugaku_llm.dag.targets import STAGE_TARGETS
from fugaku_llm.store import Artifact


class TrainingRun(NamedTuple):
    settings: Settings
    """Its own batch and layout."""
    export: Artifact
    """The other copy of its weights."""


class Node(NamedTuple):
    rule: str
    artifact: Artifact
    target: str | None = None
    """Without one, it is made only when another node needs it."""
    needs: Sequence[Path] = ()
    costly: bool = False
    """Once it has finished, remaking a lost input must not repeat it."""
    markers: Sequence[Path] | None = None
    """What several jobs write, in place of one manifest."""
    name: str | None = None
    """What `manifest_of` calls it."""
    title: str | None = None
    """Lists its hash in the report."""
    shown_under: str | None = None
    """Where its files appear under `results/<name>/`."""
    links: Callable[[], dict[str, Path]] = dict
    """Further files to show once it has finished, by their paths there."""
    run: TrainingRun | None = None

    @property
    def outputs(self) -> list[Path]:
        return [self.artifact.manifest] if self.markers is None else list(self.markers)

    def awaited(self) -> list[Path]:
        """Its rule's inputs."""
        settled = self.costly and self.artifact.finished
        return [file for file in self.needs if not settled or file.exists()]

    def shown(self) -> dict[str, Path]:
        folder, links = self.artifact.path, {}
        # A run's whole folder, so that metrics and checkpoints show while they are written.
        if self.run and self.name and folder.is_dir():
            links[self.name] = folder
        silent = self.shown_under is None and self.links is dict
        if silent or not all(output.exists() for output in self.outputs):
            return links
        if self.shown_under is not None:
            files = sorted({*folder.glob("[!.]*")} - {self.artifact.manifest})
            links |= {self.shown_under + file.name: file for file in files}
        return links | self.links()


def manifests(*artifacts: Artifact | None) -> list[Path]:
    return [artifact.manifest for artifact in artifacts if artifact]


def target_files(nodes: Iterable[Node]) -> dict[str, list[Path]]:
    """What each target adds to the one before it. `status` relies on the order of "train"."""
    files: dict[str, list[Path]] = {target: [] for target in (*STAGE_TARGETS, "report")}
    for node in nodes:
        if node.target:
            files[node.target] += node.outputs
    # No shard needs the tokenizer's measurements, which would otherwise be left out.
    return files | {"shards": files["tokenizer"] + files["shards"]}
