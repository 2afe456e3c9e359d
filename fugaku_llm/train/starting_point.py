"""`model.init_from`: finding the weights, checking them early, and pinning them in the store."""

import json
import os
import re
import shutil
from pathlib import Path
from typing import Literal

from fugaku_llm.config.architecture import Architecture
from fugaku_llm.config.base import Record
from fugaku_llm.config.parallel import layout_problem
from fugaku_llm.config.run import Settings
from fugaku_llm.errors import UserError
from fugaku_llm.progress import log
from fugaku_llm.store import Artifact, atomic_path, fingerprint_files
from fugaku_llm.train.folder import RunFolder

_VERSION = 1
_SMALL_FILES = ["config.json", "tokenizer*", "special_tokens_map.json", "vocab.json", "merges.txt"]
_WEIGHT_FILES = ("model*.safetensors", "pytorch_model*.bin")
_REQUIRED = {
    "layer_norm_epsilon": 1e-5,
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
    "add_cross_attention": False,
    "tie_word_embeddings": True,
}
_TANH_GELUS = ("gelu_new", "gelu_fast", "gelu_pytorch_tanh")


class StartingPoint(Record):
    kind: Literal["run", "folder", "hub"]
    location: str
    step: int | None = None
    artifact: Artifact

    @property
    def checkpoint(self) -> Path:
        return self.artifact.path / "checkpoint"

    def architecture(self) -> Architecture:
        return Architecture.model_validate(self.artifact.facts()["architecture"])


def _problem(message: str) -> UserError:
    return UserError(f"model.init_from: {message}")


def _read_architecture(folder: Path) -> Architecture:
    path = folder / "config.json"
    try:
        config = json.loads(path.read_bytes())
        if config.get("model_type") != "gpt2":
            raise _problem(f"{path} describes a {config.get('model_type')} model, not a GPT-2.")
        architecture = Architecture(
            layers=config["n_layer"],
            hidden=config["n_embd"],
            heads=config["n_head"],
            context=config["n_positions"],
            vocab_size=config["vocab_size"],
        )
    except (OSError, ValueError, KeyError, AttributeError) as error:
        raise _problem(f"{path} is not a GPT-2's config ({error!r}).") from None
    for key, value in (_REQUIRED | {"n_inner": 4 * architecture.hidden}).items():
        if config.get(key) not in (None, value):
            raise _problem(f"{path} sets {key} to {config[key]}; only {value} is supported.")
    activation = config.get("activation_function", "gelu_new")
    if activation == "gelu":
        # Megatron's converter writes this for models, Fugaku-LLM among them, trained with tanh.
        log.warning("%s asks for the exact GELU. Training uses its tanh approximation.", path)
    elif activation not in _TANH_GELUS:
        raise _problem(f"{path} uses the activation {activation}; only GELU is supported.")
    return architecture


def _model_files(folder: Path) -> list[Path]:
    weights = next(filter(None, (sorted(folder.glob(kind)) for kind in _WEIGHT_FILES)), None)
    if not weights:
        raise _problem(f"{folder} holds no {' or '.join(_WEIGHT_FILES)}.")
    small = [file for name in _SMALL_FILES for file in sorted(folder.glob(name)) if file.is_file()]
    return [*weights, *small]


def _check_fit(settings: Settings, found: Architecture) -> None:
    model, train = settings.model, settings.train
    for key in ("layers", "hidden", "heads"):
        if getattr(model, key) not in (None, getattr(found, key)):
            raise UserError(
                f"model.{key}: {model.init_from} has {getattr(found, key)}, "
                f"not {getattr(model, key)}. Remove the key."
            )
    if (model.context or 0) > found.context:
        raise UserError(f"model.context: {model.init_from} knows only {found.context} positions.")
    if problem := layout_problem(
        settings.parallel, found.layers, found.heads, train.global_batch, train.micro_batch or 1
    ):
        raise UserError(f"{problem.key}: {problem}")


def _from_run(run: RunFolder) -> StartingPoint:
    if not (steps := run.checkpoints()):
        raise _problem(f"{run.path} has no checkpoint yet.")
    artifact = Artifact.of("start", _VERSION, run=run.facts().digest, step=steps[-1])
    return StartingPoint(kind="run", location=str(run.path), step=steps[-1], artifact=artifact)


def resolve_starting_point(settings: Settings) -> StartingPoint | None:
    """Offline. A Hub model's shape is checked here once it has been downloaded."""
    if (given := settings.model.init_from) is None:
        return None
    path = Path(given).expanduser()
    own = Path("results", settings.name)
    if Path(os.path.normpath(path.absolute())).is_relative_to(own.absolute()):
        raise _problem(
            f"{given} is where this run's own results go. Give the new run another name, or "
            f"name the old run's folder in the store: {(own / 'train').resolve()}"
        )
    found = None
    if run := next((r for r in map(RunFolder, (path, path / "train")) if r.started), None):
        start, found = _from_run(run), run.facts().architecture
    elif (path / "config.json").is_file():
        found, files = _read_architecture(path), _model_files(path)
        digests = dict(zip((f.name for f in files), fingerprint_files(files), strict=True))
        artifact = Artifact.of("start", _VERSION, files=digests)
        start = StartingPoint(kind="folder", location=str(path), artifact=artifact)
    elif re.fullmatch(r"\w[\w.-]*/[\w.-]+(@[\w./-]+)?", given) and not path.parent.exists():
        artifact = Artifact.of("start", _VERSION, hub=given)
        start = StartingPoint(kind="hub", location=given, artifact=artifact)
        found = start.architecture() if artifact.finished else None
    else:
        raise _problem(
            f"{given} is not a run's folder (results/NAME), a folder with a config.json, "
            "or a Hugging Face name such as openai-community/gpt2."
        )
    if found:
        _check_fit(settings, found)
    return start


def _link_or_copy(source: str, target: str) -> None:
    """Checkpoints are never edited in place, and a hard link outlasts their run's retention."""
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


def _download(name: str, folder: Path) -> str:
    from huggingface_hub import HfApi, snapshot_download

    repository, _, revision = name.partition("@")
    try:
        model = HfApi().model_info(repository, revision=revision or None)
        names = [Path(file.rfilename) for file in model.siblings or []]
        safe = any(file.match(_WEIGHT_FILES[0]) and len(file.parts) == 1 for file in names)
        for patterns in (_SMALL_FILES, [_WEIGHT_FILES[0 if safe else 1]]):
            snapshot_download(
                repository, revision=model.sha, allow_patterns=patterns, local_dir=folder
            )
            _read_architecture(folder)
    except UserError:
        raise
    except Exception as error:
        raise _problem(
            f"cannot download {name} ({str(error).strip().splitlines()[0]}). Check the name and "
            "the network, log in with `hf auth login` if it is gated, or name a local folder."
        ) from None
    return str(model.sha)


def fetch_starting_point(start: StartingPoint, settings: Settings) -> None:
    folder, revision = start.artifact.path, None
    folder.mkdir(parents=True, exist_ok=True)
    if start.step is not None:
        run = RunFolder(Path(start.location))
        with atomic_path(start.checkpoint) as draft:
            shutil.copytree(run.checkpoint(start.step), draft, copy_function=_link_or_copy)
        shutil.copytree(run.tokenizer, folder, dirs_exist_ok=True)
        architecture = run.facts().architecture
    else:
        if start.kind == "hub":
            revision = _download(start.location, folder)
        else:
            for file in _model_files(Path(start.location)):
                with atomic_path(folder / file.name) as draft:
                    shutil.copyfile(file, draft)
        _model_files(folder)
        architecture = _read_architecture(folder)
    _check_fit(settings, architecture)
    start.artifact.finish(architecture=architecture.model_dump(), revision=revision)
