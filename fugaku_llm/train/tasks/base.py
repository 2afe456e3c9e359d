"""What the one training loop asks of a task. The driver builds tasks, so none imports torch."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from fugaku_llm.config.run import Settings
from fugaku_llm.model.architecture import Architecture
from fugaku_llm.shards.data import TrainingData
from fugaku_llm.store import Artifact
from fugaku_llm.store.contents import files_in
from fugaku_llm.tokenizer import Tokenizer
from fugaku_llm.train.folder import RunFolder

if TYPE_CHECKING:
    from fugaku_llm.model.weights import WeightSource


@dataclass(frozen=True)
class Task(ABC):
    settings: Settings
    artifact: Artifact

    verb: ClassVar[str]
    section: ClassVar[str]
    """Where its settings stand in the config."""
    scored_before_and_after: ClassVar[bool] = False
    teaches_chat: ClassVar[bool] = False

    @property
    def folder(self) -> RunFolder:
        return RunFolder(self.artifact.path)

    @property
    def kept_steps(self) -> tuple[int, ...]:
        """Steps that are saved, and whose checkpoints stay however old."""
        return ()

    @property
    def trunk(self) -> str | None:
        """Names the steps that it has in common with runs of other lengths."""
        return None

    @abstractmethod
    def open(self) -> tuple[Architecture, TrainingData]: ...

    @abstractmethod
    def describe(self) -> tuple[Tokenizer, dict[str, Any]]:
        """Check the inputs. Returns the run's tokenizer, and the `RunFacts` about its data."""

    @abstractmethod
    def first_weights(self, architecture: Architecture) -> "WeightSource":
        """A collective."""

    @abstractmethod
    def some_tokens(self, count: int) -> Iterable[np.ndarray]:
        """Samples of a finished run, on whose text its exported tokenizer is checked."""

    def finish(self, *files: Path, **facts: Any) -> None:
        """Write the manifest. The folder shows in `results/`, so it may hold users' files too."""
        folder = self.folder
        own = [folder.description, folder.metrics, *files_in(folder.tokenizer), *files]
        own += [folder.precision] if folder.precision.exists() else []
        self.artifact.finish(own, steps=folder.facts().steps, **facts)
