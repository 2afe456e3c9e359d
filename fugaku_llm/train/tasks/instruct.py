"""Learning the responses of instruction examples, from an exported model."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fugaku_llm.errors import UserError
from fugaku_llm.model.architecture import Architecture
from fugaku_llm.model.huggingface_files import read_architecture
from fugaku_llm.progress import log
from fugaku_llm.shards.examples import Examples
from fugaku_llm.store import Artifact, atomic_path, digest_of
from fugaku_llm.tokenizer import Tokenizer, load_tokenizer
from fugaku_llm.train.metrics import read_metrics
from fugaku_llm.train.tasks.base import Task

RESPONSES = "responses.csv"
_COLUMNS = ["source", "examples", "tokens", "loss_before", "loss_after"]
_FEW_STEPS = 20


@dataclass(frozen=True)
class InstructionTuning(Task):
    examples: Artifact
    base: Artifact

    verb = "tune"
    section = "instruct.train"
    scored_before_and_after = True
    teaches_chat = True

    def open(self) -> tuple[Architecture, Examples]:
        return read_architecture(self.base.path), Examples(self.examples, self.settings.train.seed)

    def describe(self) -> tuple[Tokenizer, dict[str, Any]]:
        tokenizer = load_tokenizer(self.base.path)
        facts, train = self.examples.facts(), self.settings.train
        if tokenizer.checksum != facts["tokenizer_checksum"]:
            raise UserError(
                f"The examples in {self.examples.path} were written with another tokenizer than "
                "the model's. Delete that folder, and run again to remake it."
            )
        epochs = train.steps * train.global_batch / facts["samples"]
        log.info("%s", f"Tuning for {epochs:,.2f} epochs of {facts['samples']:,} samples.")
        if train.steps < _FEW_STEPS:
            advice = "A lower instruct.train.global_batch gives more."
            log.warning("Tuning has only %d steps. %s", train.steps, advice)
        return tokenizer, {
            "token_counts_digest": facts["content"],
            "sample_order": digest_of([facts["content"], train.seed]),
            "first_sample": 0,
        }

    def first_weights(self, architecture: Architecture) -> Any:
        from fugaku_llm.model.huggingface import HuggingFaceWeights
        from fugaku_llm.train.stored_weights import StoredWeights

        return StoredWeights(lambda: HuggingFaceWeights(self.base.path, architecture))

    def some_tokens(self, count: int) -> Iterable[np.ndarray]:
        examples = Examples(self.examples, seed=0)
        return (examples.sample(number)[0] for number in range(count))

    def finish(self, *files: Path, **facts: Any) -> None:
        """Also writes the held-out responses' loss before and after."""
        import pandas as pd

        metrics, table = read_metrics(self.folder.metrics), self.folder.path / RESPONSES
        examples, rows = Examples(self.examples, seed=0), []
        for name, spans in examples.heldout.items():
            losses = metrics[0][f"heldout_before/{name}"], metrics[-1][f"heldout/{name}"]
            values = (name, len(spans), examples.heldout_tokens(name), *losses)
            rows.append(dict(zip(_COLUMNS, values, strict=True)))
        with atomic_path(table) as draft:
            pd.DataFrame(rows, columns=_COLUMNS).to_csv(draft, index=False)
        super().finish(table, *files, responses=rows, **facts)
