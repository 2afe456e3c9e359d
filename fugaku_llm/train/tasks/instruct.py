"""How a tuning run differs from pretraining, outside the ranks."""

from typing import Any

from fugaku_llm.config.base import Record
from fugaku_llm.config.run import Settings
from fugaku_llm.errors import UserError
from fugaku_llm.model.architecture import Architecture
from fugaku_llm.model.huggingface_files import read_architecture
from fugaku_llm.progress import log
from fugaku_llm.shards.examples import Examples
from fugaku_llm.store import Artifact, atomic_path, digest_of
from fugaku_llm.tokenizer import Tokenizer, load_tokenizer
from fugaku_llm.train.folder import RunFolder
from fugaku_llm.train.metrics import read_metrics

RESPONSES = "responses.csv"
_COLUMNS = ["source", "examples", "tokens", "loss_before", "loss_after"]
_FEW_STEPS = 20


class TuningPlan(Record):
    artifact: Artifact
    examples: Artifact
    base: Artifact
    """The exported model that tuning starts from."""

    @property
    def folder(self) -> RunFolder:
        return RunFolder(self.artifact.path)

    def open(self, settings: Settings) -> tuple[Architecture, Examples]:
        return read_architecture(self.base.path), Examples(self.examples, settings.train.seed)


def describe_tuning(settings: Settings, plan: TuningPlan) -> tuple[Tokenizer, dict[str, Any]]:
    """The run's tokenizer, and the facts about its data."""
    tokenizer, facts, train = load_tokenizer(plan.base.path), plan.examples.facts(), settings.train
    if tokenizer.checksum != facts["tokenizer_checksum"]:
        raise UserError(
            f"The examples in {plan.examples.path} were written with another tokenizer than the "
            "model's. Delete that folder, and run again to remake it."
        )
    epochs = train.steps * train.global_batch / facts["samples"]
    log.info("%s", f"Tuning for {epochs:,.2f} epochs of {facts['samples']:,} samples.")
    if train.steps < _FEW_STEPS:
        log.warning(
            "Tuning has only %d steps. A lower instruct.train.global_batch gives more.", train.steps
        )
    return tokenizer, {
        "token_counts_digest": facts["content"],
        "sample_order": digest_of([facts["content"], train.seed]),
        "first_sample": 0,
    }


def write_response_losses(plan: TuningPlan) -> list[dict[str, Any]]:
    """Write the held-out responses' loss before and after a finished run, and return the rows."""
    import pandas as pd

    metrics = read_metrics(plan.folder.metrics)
    examples, rows = Examples(plan.examples, seed=0), []
    for name, spans in examples.heldout.items():
        losses = metrics[0][f"heldout_before/{name}"], metrics[-1][f"heldout/{name}"]
        values = (name, len(spans), examples.heldout_tokens(name), *losses)
        rows.append(dict(zip(_COLUMNS, values, strict=True)))
    with atomic_path(plan.folder.path / RESPONSES) as draft:
        pd.DataFrame(rows, columns=_COLUMNS).to_csv(draft, index=False)
    return rows
