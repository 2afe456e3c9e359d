"""What names a training run, and the model that it trains."""

from fugaku_llm.config.architecture import Architecture
from fugaku_llm.config.base import Record
from fugaku_llm.config.model import ModelSettings
from fugaku_llm.config.run import Settings
from fugaku_llm.config.train import PLACEMENT_KEYS
from fugaku_llm.errors import UserError
from fugaku_llm.shards.mixture import Mixture
from fugaku_llm.store import Artifact
from fugaku_llm.train.folder import RunFolder
from fugaku_llm.train.launch.command import check_launch
from fugaku_llm.train.starting_point import StartingPoint

_VERSION = 1


class TrainPlan(Record):
    artifact: Artifact
    tokenizer: Artifact
    mixture: Artifact
    start: StartingPoint | None = None

    @property
    def folder(self) -> RunFolder:
        return RunFolder(self.artifact.path)

    def open(self, settings: Settings) -> tuple[Architecture, Mixture]:
        """The model's size and its data, once the shards exist."""
        architecture = self._architecture(settings.model, self.mixture.facts()["vocab_size"])
        return architecture, Mixture(self.mixture, architecture.context, settings.train.seed)

    def _architecture(self, model: ModelSettings, vocab_size: int) -> Architecture:
        if self.start is None:
            shape = model.model_dump(include=set(Architecture.model_fields))
            return Architecture(**shape, vocab_size=vocab_size)
        inherited = self.start.architecture()
        if vocab_size > inherited.vocab_size:
            raise UserError(
                f"model.init_from: the tokenizer of {model.init_from} has {vocab_size} pieces, "
                f"but its model has only {inherited.vocab_size}. They do not belong together."
            )
        return inherited.model_copy(update={"context": model.context or inherited.context})


def plan_training(
    settings: Settings, tokenizer: Artifact, mixture: Artifact, start: StartingPoint | None
) -> TrainPlan:
    check_launch(settings.parallel)
    artifact = Artifact.of(
        "train",
        _VERSION,
        data=mixture.digest,
        model=settings.model.identity(without=("init_from",)),
        train=settings.train.identity(without=PLACEMENT_KEYS),
        start=start.artifact.digest if start else None,
    )
    return TrainPlan(artifact=artifact, tokenizer=tokenizer, mixture=mixture, start=start)
