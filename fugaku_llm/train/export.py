"""From a finished run to a folder that Transformers loads."""

import json
from pathlib import Path

from fugaku_llm.errors import UserError
from fugaku_llm.model.architecture import Architecture
from fugaku_llm.model.huggingface import their_config, write_weights
from fugaku_llm.model.weights import WeightSource
from fugaku_llm.store import Artifact, atomic_path
from fugaku_llm.store.atomic import remove_drafts
from fugaku_llm.tokenizer import Tokenizer, load_tokenizer
from fugaku_llm.tokenizer.chat import for_chat
from fugaku_llm.tokenizer.huggingface import write_huggingface
from fugaku_llm.train.checkpoints.index import DamagedCheckpoint
from fugaku_llm.train.checkpoints.reader import open_verified
from fugaku_llm.train.tasks.base import Task
from fugaku_llm.train.tasks.pretraining import Pretraining

_CHECKED_SAMPLES = 100


def _write_config(folder: Path, name: str, content: dict) -> None:
    (folder / name).write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")


def export_pretrained(task: Pretraining, target: Artifact, step: int | None = None) -> None:
    """As `export_model`, but step 0 is read from the starting point, and so needs no run."""
    if step != 0 and task.settings.train.steps:
        export_model(task, target, step)
        return
    architecture = task.open()[0]
    try:
        weights = task.inherited_weights(architecture)
    except DamagedCheckpoint as error:
        raise UserError(f"model.init_from: the checkpoint cannot be used: {error}.") from None
    _write(task, weights, architecture, load_tokenizer(task.inputs.tokenizer.path), target, 0)


def export_model(task: Task, target: Artifact, step: int | None = None) -> None:
    """The model after `step`, by default the last."""
    facts = task.folder.facts()
    step = step or facts.steps
    try:
        weights = open_verified(task.folder.checkpoint(step))
    except DamagedCheckpoint as error:
        if step != facts.steps:
            raise UserError(
                f"The checkpoint of step {step} cannot be used: {error}. "
                "Remove it from evaluate.checkpoints."
            ) from None
        task.artifact.manifest.unlink(missing_ok=True)
        raise UserError(
            f"The last checkpoint is damaged: {error}. Run the same command again, "
            "and training redoes the steps since the last good one."
        ) from None
    tokenizer = load_tokenizer(task.folder.tokenizer)
    tokenizer = for_chat(tokenizer) if task.teaches_chat else tokenizer
    _write(task, weights, facts.architecture, tokenizer, target, step)


def _write(
    task: Task,
    weights: WeightSource,
    architecture: Architecture,
    tokenizer: Tokenizer,
    target: Artifact,
    step: int,
) -> None:
    config = their_config(architecture, task.settings.model.dropout, tokenizer.eos_id)
    remove_drafts(target.path)
    with atomic_path(target.path) as draft:
        draft.mkdir()
        write_weights(weights, architecture, draft)
        _write_config(draft, "config.json", config | tokenizer.roles.config())
        _write_config(draft, "generation_config.json", tokenizer.roles.generation_config())
        texts = [tokenizer.decode(ids.tolist()) for ids in task.some_tokens(_CHECKED_SAMPLES)]
        agreement = write_huggingface(tokenizer, draft, texts)
    target.finish(step=step, tokenizer_agreement=agreement)
