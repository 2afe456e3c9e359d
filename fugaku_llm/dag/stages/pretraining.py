"""The starting point, pretraining and its export."""

from collections.abc import Iterator
from pathlib import Path

from fugaku_llm.dag.node import Node, TrainingRun, manifests
from fugaku_llm.store import Artifact
from fugaku_llm.train.tasks.pretraining import Pretraining

_EXPORT_VERSION = 1


def name_export(**run: str) -> Artifact:
    return Artifact.of("model", _EXPORT_VERSION, **run)


def pretraining_nodes(task: Pretraining, export: Artifact, shards: list[Path]) -> Iterator[Node]:
    start = task.inputs.start.artifact if task.inputs.start else None
    if start:
        yield Node("fetch_starting_point", start, title="Starting weights")
    node = Node("pretrain", task.artifact, "train", [*shards, *manifests(start)], costly=True)
    yield node._replace(name="train", title="Training", run=TrainingRun(task.settings, export))
    model = Node("export_model", export, "export", [*node.outputs, *shards], costly=True)
    yield model._replace(name="model", title="Model", shown_under="model/")
