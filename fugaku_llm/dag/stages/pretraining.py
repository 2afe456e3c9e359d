"""Names pretraining and its export."""

from collections.abc import Iterator
from pathlib import Path

from fugaku_llm.config.model import SHAPE_KEYS
from fugaku_llm.config.run import Settings
from fugaku_llm.config.train import DECAY_KEYS, PLACEMENT_KEYS, TrainSettings
from fugaku_llm.dag.node import Node, TrainingRun, manifests
from fugaku_llm.progress import log
from fugaku_llm.store import Artifact
from fugaku_llm.train.launch.command import check_launch
from fugaku_llm.train.learning_rate import LearningRateSchedule
from fugaku_llm.train.starting_point import StartingPoint
from fugaku_llm.train.tasks.pretraining import Pretraining, TrainPlan

_TRAIN_VERSION = 1
_EXPORT_VERSION = 1
_AFTER_THE_TRUNK = ("steps", "tokens", "min_lr", *DECAY_KEYS)


def _implied_keys(train: TrainSettings) -> tuple[str, ...]:
    """Writing out the value that a key has anyway, or one without effect, starts no new run."""
    unset = train.model_copy(update={"warmup_steps": None, "min_lr": None})
    implied = LearningRateSchedule.of(unset, 1)
    follows_length = train.tokens and train.schedule != "wsd"
    keys = ("min_lr",) if follows_length or train.warmup_tokens else ("min_lr", "warmup_steps")
    idle = ("momentum",) * (train.optimizer != "muon") + DECAY_KEYS * (train.schedule != "wsd")
    return (*idle, *(key for key in keys if getattr(train, key) == getattr(implied, key)))


def _check_warmup(train: TrainSettings, context: int | None) -> None:
    schedule = LearningRateSchedule.of(train, context) if context else None
    if schedule and schedule.warmup_steps > schedule.steps:
        log.warning(
            "The warm-up (%d steps) outlasts the run (%d), so the rate never reaches train.lr.",
            schedule.warmup_steps,
            schedule.steps,
        )
    if schedule and schedule.stable_steps == 0 and train.decay_share < 1:
        log.warning("The decay takes the whole run, so a longer run can reuse none of its steps.")


def plan_training(
    settings: Settings, tokenizer: Artifact, mixture: Artifact, start: StartingPoint | None
) -> TrainPlan:
    model, train = settings.model, settings.train
    implied = [key for key, value in model.implied().items() if getattr(model, key) == value]
    if train.steps:
        check_launch(settings.parallel)
        _check_warmup(train, model.context)
        keys = train.identity(without=PLACEMENT_KEYS + _implied_keys(train))
        learnt = {"data": mixture.digest, "train": keys}
    else:
        learnt = {"tokenizer": tokenizer.digest}
    origin = {
        "model": model.identity(without=("init_from", *(SHAPE_KEYS if start else implied))),
        "start": start.artifact.digest if start else None,
    }
    artifact, trunk = Artifact.of("train", _TRAIN_VERSION, **origin, **learnt), None
    if train.steps and train.schedule == "wsd":
        stable = {key: value for key, value in keys.items() if key not in _AFTER_THE_TRUNK}
        trunk = Artifact.of("trunk", _TRAIN_VERSION, **origin, **learnt | {"train": stable}).digest
    return TrainPlan(
        artifact=artifact, tokenizer=tokenizer, mixture=mixture, start=start, trunk=trunk
    )


def name_export(**run: str) -> Artifact:
    return Artifact.of("model", _EXPORT_VERSION, **run)


def pretraining_nodes(task: Pretraining, export: Artifact, shards: list[Path]) -> Iterator[Node]:
    start = task.inputs.start.artifact if task.inputs.start else None
    if start:
        yield Node("fetch_starting_point", start, title="Starting weights")
    inputs = [*shards, *manifests(start)]
    if task.settings.train.steps:
        run = TrainingRun(task.settings, export)
        node = Node("pretrain", task.artifact, "train", inputs, costly=True, run=run)
        inputs = shards
    else:
        node = Node("skip_pretraining", task.artifact, "train", inputs, shown_under="train/")
    yield node._replace(name="train", title="Training")
    model = Node("export_model", export, "export", [*node.outputs, *inputs], costly=True)
    yield model._replace(name="model", title="Model", shown_under="model/")
