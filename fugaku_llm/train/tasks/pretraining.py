"""Learning the mixture, from random weights or from `model.init_from`."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from fugaku_llm.config.base import Record
from fugaku_llm.config.run import Settings
from fugaku_llm.errors import UserError
from fugaku_llm.model.architecture import Architecture
from fugaku_llm.model.families import architecture_for
from fugaku_llm.progress import log
from fugaku_llm.shards.mixture import Annealing, Mixture
from fugaku_llm.store import Artifact, digest_of
from fugaku_llm.tokenizer import Tokenizer, load_tokenizer
from fugaku_llm.tokenizer.extension import Extension
from fugaku_llm.train.checkpoints.index import Index, verified_index
from fugaku_llm.train.folder import RunFolder
from fugaku_llm.train.learning_rate import LearningRateSchedule
from fugaku_llm.train.starting_point import StartingPoint
from fugaku_llm.train.tasks.base import Task

if TYPE_CHECKING:
    from fugaku_llm.model.weights import WeightSource

_TELLING_SAMPLES = 64


class TrainPlan(Record):
    artifact: Artifact
    tokenizer: Artifact
    mixture: Artifact
    start: StartingPoint | None = None
    trunk: str | None = None
    """Under `wsd`: runs that share it take the same steps until one of them begins to decay."""
    validation: str | None = None
    """Identifies the sources' own validation files, which only the scores' names cover."""

    @property
    def folder(self) -> RunFolder:
        return RunFolder(self.artifact.path)

    def open(self, settings: Settings) -> tuple[Architecture, Mixture]:
        """The model's size and its data, once the shards exist."""
        model, pieces = settings.model, self.mixture.facts()["vocab_size"]
        architecture = architecture_for(model, self.start.architecture() if self.start else pieces)
        # New pieces get rows, where the model has none to spare.
        old = Extension.read(self.tokenizer.path).first if settings.tokenizer.extend else pieces
        if old > architecture.vocab_size:
            raise UserError(
                f"model.init_from: the tokenizer of {model.init_from} has {old} pieces, "
                f"but its model has only {architecture.vocab_size}. They do not belong together."
            )
        rows = max(pieces, architecture.vocab_size)
        architecture = architecture.model_copy(update={"vocab_size": rows})
        train, context = settings.train, architecture.context
        mixture = Mixture(self.mixture, context, train.seed)
        if train.decay_weights:
            stable = LearningRateSchedule.of(train, context).stable_steps or 0
            first = self.first_sample(mixture) + stable * train.global_batch
            mixture = Mixture(
                self.mixture, context, train.seed, Annealing(first, train.decay_weights)
            )
        return architecture, mixture

    def first_sample(self, mixture: Mixture) -> int:
        """A run that continues another on the same samples goes on where that one stopped."""
        parent = self.start.artifact.facts() if self.start else {}
        same = "sample_order" in parent and parent["sample_order"] == _sample_order(mixture)
        return parent["next_sample"] if same else 0


def _sample_order(mixture: Mixture) -> str:
    return digest_of([sample.tolist() for sample in mixture.first(_TELLING_SAMPLES)])


@dataclass(frozen=True)
class Pretraining(Task):
    inputs: TrainPlan

    verb = "train"
    section = "train"

    @property
    def kept_steps(self) -> tuple[int, ...]:
        return tuple(self.settings.evaluate.checkpoints)

    @property
    def trunk(self) -> str | None:
        return self.inputs.trunk

    def open(self) -> tuple[Architecture, Mixture]:
        return self.inputs.open(self.settings)

    def describe(self) -> tuple[Tokenizer, dict[str, Any]]:
        (architecture, mixture), train = self.open(), self.settings.train
        mixture.check_files()
        tokenizer = load_tokenizer(folder := self.inputs.tokenizer.path)
        if tokenizer.checksum != mixture.tokenizer_checksum:
            raise UserError(
                f"The tokenizer in {folder} is not the one that wrote the shards. "
                "Delete that folder, and run again to remake it."
            )
        counts = digest_of([mixture.token_counts(name).tolist() for name in mixture.source_names])
        plain = Mixture(self.inputs.mixture, architecture.context, train.seed)
        order, first = _sample_order(plain), self.inputs.first_sample(plain)
        steps = train.total_steps(architecture.context)
        mixture.warn_about_repeats(first + steps * train.global_batch)
        facts = {"token_counts_digest": counts, "sample_order": order, "first_sample": first}
        return tokenizer, facts

    def first_weights(self, architecture: Architecture) -> "WeightSource":
        from fugaku_llm.model.weights import RandomWeights
        from fugaku_llm.train.checkpoints.manager import read_together, verify_together
        from fugaku_llm.train.stored_weights import StoredWeights

        model = self.settings.model
        if (start := self.inputs.start) is None:
            return RandomWeights(architecture, self.settings.train.seed, model.init_std, model.init)
        log.info("Starting from the weights of %s.", model.init_from)
        if start.kind != "run":
            return StoredWeights(partial(self.inherited_weights, architecture))
        index = verify_together(start.checkpoint)
        return read_together(partial(self.inherited_weights, architecture, index), index)

    def inherited_weights(
        self, architecture: Architecture, index: Index | None = None
    ) -> "WeightSource":
        """A checkpoint is verified here, unless its `index` is given."""
        from fugaku_llm.model.extended_weights import ExtendedWeights
        from fugaku_llm.model.huggingface import HuggingFaceWeights
        from fugaku_llm.train.checkpoints.reader import CheckpointReader

        start = self.inputs.start
        assert start
        weights: WeightSource
        if start.kind == "run":
            weights = CheckpointReader(start.checkpoint, index or verified_index(start.checkpoint))
        else:
            weights = HuggingFaceWeights(start.artifact.path, architecture)
        if not self.settings.tokenizer.extend:
            return weights
        return ExtendedWeights(weights, architecture, Extension.read(self.inputs.tokenizer.path))

    def some_tokens(self, count: int) -> Iterable[np.ndarray]:
        architecture = self.folder.facts().architecture if self.folder.started else self.open()[0]
        return Mixture(self.inputs.mixture, architecture.context, seed=0).first(count)
