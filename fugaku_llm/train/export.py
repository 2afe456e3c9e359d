"""From a finished run to a folder that Transformers loads."""

import json
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from fugaku_llm.errors import UserError
from fugaku_llm.model.huggingface import their_config, write_weights
from fugaku_llm.shards.examples import Examples
from fugaku_llm.shards.mixture import Mixture
from fugaku_llm.store import Artifact, atomic_path
from fugaku_llm.store.atomic import remove_drafts
from fugaku_llm.tokenizer import load_tokenizer
from fugaku_llm.tokenizer.chat import CHAT_TEMPLATE, TEMPLATE_FILE
from fugaku_llm.tokenizer.huggingface import write_huggingface
from fugaku_llm.train.checkpoints.index import DamagedCheckpoint
from fugaku_llm.train.checkpoints.reader import open_verified
from fugaku_llm.train.plan import TrainPlan
from fugaku_llm.train.tasks.instruct import TuningPlan

_CHECKED_SAMPLES = 100


def _write_config(folder: Path, name: str, content: dict) -> None:
    (folder / name).write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")


def _export(
    plan: TrainPlan | TuningPlan,
    target: Artifact,
    samples: Iterable[np.ndarray],
    step: int | None = None,
) -> None:
    """The exported tokenizer is checked on the text of `samples`."""
    facts = plan.folder.facts()
    step = step or facts.steps
    try:
        weights = open_verified(plan.folder.checkpoint(step))
    except DamagedCheckpoint as error:
        if step != facts.steps:
            raise UserError(
                f"The checkpoint of step {step} cannot be used: {error}. "
                "Remove it from evaluate.checkpoints."
            ) from None
        plan.artifact.manifest.unlink(missing_ok=True)
        raise UserError(
            f"The last checkpoint is damaged: {error}. Run the same command again, "
            "and training redoes the steps since the last good one."
        ) from None
    tokenizer = load_tokenizer(plan.folder.tokenizer)
    config = their_config(facts.architecture, facts.settings["model"]["dropout"], tokenizer.eos_id)
    special = dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"), tokenizer.eos_id)
    remove_drafts(target.path)
    with atomic_path(target.path) as draft:
        draft.mkdir()
        write_weights(weights, facts.architecture, draft)
        _write_config(draft, "config.json", config)
        _write_config(draft, "generation_config.json", special)
        if isinstance(plan, TuningPlan):
            (draft / TEMPLATE_FILE).write_text(CHAT_TEMPLATE, encoding="utf-8")
        texts = [tokenizer.decode(sample.tolist()) for sample in samples]
        agreement = write_huggingface(tokenizer, draft, texts)
    target.finish(step=step, tokenizer_agreement=agreement)


def export_model(plan: TrainPlan, target: Artifact, step: int | None = None) -> None:
    """The model after `step`, by default the last."""
    mixture = Mixture(plan.mixture, plan.folder.facts().architecture.context, seed=0)
    _export(plan, target, map(mixture.sample, range(_CHECKED_SAMPLES)), step)


def export_tuned(plan: TuningPlan, target: Artifact) -> None:
    examples = Examples(plan.examples, seed=0)
    _export(plan, target, (examples.sample(number)[0] for number in range(_CHECKED_SAMPLES)))
