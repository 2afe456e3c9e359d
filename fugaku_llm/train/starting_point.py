"""`model.init_from`: finding the weights, checking them early, and pinning them in the store."""

import os
import shutil
from pathlib import Path
from typing import Literal

from fugaku_llm.config.base import Record
from fugaku_llm.config.parallel import layout_problem
from fugaku_llm.config.run import Settings
from fugaku_llm.errors import UserError
from fugaku_llm.model.architecture import Architecture
from fugaku_llm.model.families import architecture_of, shape_of
from fugaku_llm.model.huggingface_files import (
    download,
    folder_identity,
    model_files,
    problem,
    read_architecture,
)
from fugaku_llm.progress import log
from fugaku_llm.store import (
    RESULTS,
    STORE,
    Artifact,
    atomic_path,
    digest_of,
    read_json,
    write_json,
)
from fugaku_llm.store.atomic import link_or_copy
from fugaku_llm.tokenizer.supplied import is_hub_name
from fugaku_llm.train.folder import RunFolder

_VERSION = 1
_LONG_CONTEXT = 4096
_LARGE = 10**9


class StartingPoint(Record):
    kind: Literal["run", "folder", "hub"]
    location: str
    step: int | None = None
    artifact: Artifact

    @property
    def checkpoint(self) -> Path:
        return self.artifact.path / "checkpoint"

    def architecture(self) -> Architecture:
        return architecture_of(self.artifact.facts()["architecture"])

    def known_architecture(self) -> Architecture | None:
        """Even before the weights are in the store. None for a Hub model not yet downloaded."""
        if self.artifact.finished:
            return self.architecture()
        if self.kind == "run":
            return RunFolder(Path(self.location)).facts().architecture
        return read_architecture(Path(self.location)) if self.kind == "folder" else None


def _check_fit(settings: Settings, found: Architecture) -> None:
    model, train = settings.model, settings.train
    for key, theirs in shape_of(found).items():
        if (given := getattr(model, key)) not in (None, theirs):
            raise UserError(
                f"model.{key}: {model.init_from} has {theirs}, not {given}. Remove the key."
            )
    if (model.context or 0) > found.context:
        raise UserError(f"model.context: {model.init_from} knows only {found.context} positions.")
    if (
        not model.context
        and found.context > _LONG_CONTEXT
        and (settings.sources or settings.instruct)
    ):
        log.warning(
            "Samples will be %s tokens long, as %s allows. Set model.context to train on shorter "
            "ones, which take far less time and memory.",
            *(f"{found.context:,}", model.init_from),
        )
    unfit = layout_problem(settings.parallel, train, found.layers, found.heads)
    if unfit and train.steps:
        raise UserError(f"{unfit.key}: {unfit}")


def _pin_file(settings: Settings) -> Path:
    return STORE / "pins" / f"{digest_of([settings.name, settings.model.init_from])}.json"


def _pinned(settings: Settings) -> StartingPoint | None:
    """The checkpoint first taken from a run stays the start, whatever becomes of that run."""
    if not _pin_file(settings).exists():
        return None
    start = StartingPoint.model_validate(read_json(_pin_file(settings)))
    return start if start.artifact.finished or start.checkpoint.exists() else None


def _from_run(path: Path) -> StartingPoint | None:
    """`path` is a run's folder, its results, or one of its checkpoints."""
    folders = (path, path / "train", path.parent.parent)
    if (run := next((run for run in map(RunFolder, folders) if run.started), None)) is None:
        return None
    if not run.facts().steps:
        raise problem(f"{path} trained for 0 steps. Name its model, such as results/NAME/model.")
    steps = run.checkpoints()
    if run.path == path.parent.parent:
        steps = [step for step in steps if run.checkpoint(step) == path]
    if not steps:
        raise problem(f"{path} has no checkpoint. The run's are in {run.path / 'checkpoints'}.")
    artifact = Artifact.of("start", _VERSION, run=run.facts().digest, step=steps[-1])
    return StartingPoint(kind="run", location=str(run.path), step=steps[-1], artifact=artifact)


def resolve_starting_point(settings: Settings) -> StartingPoint | None:
    """Offline. A Hub model's shape is checked here once it has been downloaded."""
    if (given := settings.model.init_from) is None:
        return None
    path = Path(given).expanduser()
    own = RESULTS / settings.name
    if Path(os.path.normpath(path.absolute())).is_relative_to(own.absolute()):
        raise problem(
            f"{given} is where this run's own results go. Give the new run another name, or "
            f"name the old run's folder in the store: {(own / 'train').resolve()}"
        )
    found = None
    if start := _pinned(settings):
        log.info("The run starts from step %d of %s, as first chosen.", start.step, given)
        found = start.architecture() if start.artifact.finished else None
    elif start := _from_run(path):
        found = RunFolder(Path(start.location)).facts().architecture
    elif (path / "config.json").is_file():
        found = read_architecture(path)
        artifact = Artifact.of("start", _VERSION, **folder_identity(path))
        start = StartingPoint(kind="folder", location=str(path), artifact=artifact)
    elif is_hub_name(given):
        artifact = Artifact.of("start", _VERSION, hub=given)
        start = StartingPoint(kind="hub", location=given, artifact=artifact)
        if artifact.finished:
            found = start.architecture()
        else:
            log.info("model.init_from: %s is not a folder, so it will come from the Hub.", given)
    else:
        raise problem(
            f"{given} is not a run's folder (results/NAME), a folder with a config.json, "
            "or a Hugging Face name such as openai-community/gpt2."
        )
    if found:
        _check_fit(settings, found)
    if start.kind != "run" and settings.train.steps:
        _check_rate(settings, found)
    return start


def _check_rate(settings: Settings, found: Architecture | None) -> None:
    train = settings.train
    is_large = not found or found.parameters > _LARGE
    if not train.identity(only=("lr",)):
        default = "a tiny model from random weights"
    elif "lr" not in train.model_fields_set and is_large:
        default = "a small model"
    else:
        return
    log.warning(
        "train.lr is %g, the default for %s. %s may forget what it knows: try 3e-4 for a small "
        "model, or 5e-5 for billions of parameters.",
        *(train.lr, default, settings.model.init_from),
    )


def pin_starting_point(start: StartingPoint, settings: Settings) -> None:
    if start.kind == "run":
        write_json(_pin_file(settings), start.model_dump(mode="json"))


def fetch_starting_point(start: StartingPoint, settings: Settings) -> None:
    folder = start.artifact.path
    origin: dict[str, object] = {}
    folder.mkdir(parents=True, exist_ok=True)
    if start.step is not None:
        run = RunFolder(Path(start.location))
        if run.checkpoint(start.step).exists() or not start.checkpoint.exists():
            with atomic_path(start.checkpoint) as draft:
                shutil.copytree(run.checkpoint(start.step), draft, copy_function=link_or_copy)
        shutil.copytree(run.tokenizer, folder, dirs_exist_ok=True)
        facts = run.facts()
        architecture, seen = (
            facts.architecture,
            start.step * facts.settings["train"]["global_batch"],
        )
        if facts.settings["train"].get("decay_weights"):
            log.warning(
                "%s used train.decay_weights, so this run may repeat or skip some of its samples. "
                "To go on exactly, raise that run's steps instead.",
                run.path,
            )
        origin = {"sample_order": facts.sample_order, "next_sample": facts.first_sample + seen}
    else:
        if start.kind == "hub":
            origin = {"revision": download(start.location, folder)}
        else:
            for file in model_files(Path(start.location)):
                with atomic_path(folder / file.name) as draft:
                    shutil.copyfile(file, draft)
        model_files(folder)
        architecture = read_architecture(folder)
    _check_fit(settings, architecture)
    start.artifact.finish(architecture=architecture.model_dump(), **origin)
