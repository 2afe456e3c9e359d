"""What names a training run, and the model that it trains."""

from fugaku_llm.config.base import Record
from fugaku_llm.config.run import Settings
from fugaku_llm.config.train import PLACEMENT_KEYS, TrainSettings
from fugaku_llm.errors import UserError
from fugaku_llm.model.architecture import Architecture
from fugaku_llm.model.families import architecture_for
from fugaku_llm.progress import log
from fugaku_llm.shards.mixture import Mixture
from fugaku_llm.store import Artifact
from fugaku_llm.train.folder import RunFolder
from fugaku_llm.train.launch.command import check_launch
from fugaku_llm.train.learning_rate import LearningRateSchedule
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
        model, pieces = settings.model, self.mixture.facts()["vocab_size"]
        architecture = architecture_for(model, self.start.architecture() if self.start else pieces)
        if pieces > architecture.vocab_size:
            raise UserError(
                f"model.init_from: the tokenizer of {model.init_from} has {pieces} pieces, "
                f"but its model has only {architecture.vocab_size}. They do not belong together."
            )
        return architecture, Mixture(self.mixture, architecture.context, settings.train.seed)


def _implied_keys(train: TrainSettings) -> tuple[str, ...]:
    """Writing out the value that a key has anyway must not start a new run."""
    implied = LearningRateSchedule.of(
        train.model_copy(update={"warmup_steps": None, "min_lr": None}), 1
    )
    keys = ("min_lr",) if train.tokens or train.warmup_tokens else ("min_lr", "warmup_steps")
    return tuple(key for key in keys if getattr(train, key) == getattr(implied, key))


def _check_warmup(train: TrainSettings, context: int | None) -> None:
    schedule = LearningRateSchedule.of(train, context) if context else None
    if schedule and schedule.warmup_steps > schedule.steps:
        log.warning(
            "The warm-up (%d steps) outlasts the run (%d), so the rate never reaches train.lr.",
            schedule.warmup_steps,
            schedule.steps,
        )


def plan_training(
    settings: Settings, tokenizer: Artifact, mixture: Artifact, start: StartingPoint | None
) -> TrainPlan:
    check_launch(settings.parallel)
    _check_warmup(settings.train, settings.model.context)
    inherited = ("layers", "hidden", "heads") if start else ()
    artifact = Artifact.of(
        "train",
        _VERSION,
        data=mixture.digest,
        model=settings.model.identity(without=("init_from", *inherited)),
        train=settings.train.identity(without=PLACEMENT_KEYS + _implied_keys(settings.train)),
        start=start.artifact.digest if start else None,
    )
    return TrainPlan(artifact=artifact, tokenizer=tokenizer, mixture=mixture, start=start)
