"""From a finished run to a folder that Transformers loads."""

import json
from pathlib import Path

from fugaku_llm.errors import UserError
from fugaku_llm.model.huggingface import their_config, write_weights
from fugaku_llm.shards.mixture import Mixture
from fugaku_llm.store import Artifact, atomic_path
from fugaku_llm.store.atomic import remove
from fugaku_llm.tokenizer import Tokenizer, load_tokenizer
from fugaku_llm.tokenizer.huggingface import write_huggingface
from fugaku_llm.train.checkpoints.index import DamagedCheckpoint
from fugaku_llm.train.checkpoints.reader import open_verified
from fugaku_llm.train.plan import TrainPlan

_CHECKED_SAMPLES = 100


def _texts_to_check(mixture: Mixture, tokenizer: Tokenizer) -> list[str]:
    samples = (mixture.sample(number).tolist() for number in range(_CHECKED_SAMPLES))
    return [tokenizer.decode(sample) for sample in samples]


def _write_config(folder: Path, name: str, content: dict) -> None:
    (folder / name).write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")


def export_model(plan: TrainPlan, target: Artifact) -> None:
    facts = plan.folder.facts()
    try:
        weights = open_verified(plan.folder.checkpoint(facts.steps))
    except DamagedCheckpoint as error:
        plan.artifact.manifest.unlink(missing_ok=True)
        raise UserError(
            f"The last checkpoint is damaged: {error}. Run the same command again, "
            "and training redoes the steps since the last good one."
        ) from None
    tokenizer = load_tokenizer(plan.folder.tokenizer)
    mixture = Mixture(plan.mixture, facts.architecture.context, seed=0)
    config = their_config(facts.architecture, facts.settings["model"]["dropout"], tokenizer.eos_id)
    special = dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"), tokenizer.eos_id)
    for abandoned in target.path.parent.glob(f".{target.path.name}.*.tmp"):
        remove(abandoned)
    with atomic_path(target.path) as draft:
        draft.mkdir()
        write_weights(weights, facts.architecture, draft)
        _write_config(draft, "config.json", config)
        _write_config(draft, "generation_config.json", special)
        agreement = write_huggingface(tokenizer, draft, _texts_to_check(mixture, tokenizer))
    target.finish(step=facts.steps, tokenizer_agreement=agreement)
