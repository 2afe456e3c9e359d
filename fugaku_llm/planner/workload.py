"""A training step, as the planner sees it: the model, the batch and each stage's share."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from fugaku_llm.config.parallel import (
    ParallelSettings,
    bucket_size,
    micro_batch_count,
    micro_batch_size,
)
from fugaku_llm.config.run import Settings
from fugaku_llm.config.tokenizer import TokenizerSettings
from fugaku_llm.config.train import TrainSettings
from fugaku_llm.errors import UserError
from fugaku_llm.model.architecture import Architecture, BlockCost
from fugaku_llm.model.families import architecture_for
from fugaku_llm.model.matrix import Matrix, padded
from fugaku_llm.train.engine.passes import Schedule
from fugaku_llm.train.engine.schedules import name_in_effect, schedule_for, settling_count
from fugaku_llm.train.optimizers import rule_for
from fugaku_llm.train.optimizers.muon import Muon

# Languages share pieces. Of the 60,000 behind llm-jp's tokenizer 2.2, merging left 48,586.
_KEPT_BY_MERGING = 48_586 / 60_000
_SIZE_KEYS = ("family", "layers", "hidden", "heads", "kv_heads", "mlp", "tie_embeddings", "context")


def expected_vocab_size(tokenizer: TokenizerSettings) -> int:
    """Exact for a supplied tokenizer. One that is yet to be trained may come out otherwise."""
    if tokenizer.path:
        from fugaku_llm.tokenizer.supplied import open_path

        if supplied := open_path(tokenizer.path):
            return supplied.vocab_size + tokenizer.extend
        raise UserError(
            f"tokenizer.path: the size of {tokenizer.path} is unknown until it has been "
            "downloaded. Run the target `tokenizer` first, or name a local file."
        )
    if tokenizer.per_language:
        sizes = tokenizer.per_language.values()
        return max(round(sum(sizes) * _KEPT_BY_MERGING), *sizes)
    return tokenizer.vocab_size


def _stated_architecture(settings: Settings) -> Architecture:
    """What the config says of a model on the Hub, whose download checks it."""
    model, tokenizer = settings.model, settings.tokenizer
    missing = [f"model.{key}" for key in _SIZE_KEYS if getattr(model, key) is None]
    missing += [] if tokenizer.identity(only=("vocab_size",)) else ["tokenizer.vocab_size"]
    if missing:
        raise UserError(
            f"model.init_from: the size of {model.init_from} is unknown until it has been "
            "downloaded. Run the target `tokenizer` first, name a local folder, or state "
            f"{', '.join(missing)}."
        )
    return architecture_for(model, tokenizer.vocab_size)


@dataclass(frozen=True)
class Stage:
    """What each rank of one pipeline stage holds."""

    number: int
    blocks: int
    recomputes: bool
    first: bool
    last: bool
    parameters: int


@dataclass(frozen=True)
class Workload:
    architecture: Architecture
    train: TrainSettings
    parallel: ParallelSettings
    dropout: float = 0.0
    products: str = "fp32"
    """The number format that `precision: auto` takes, which only the hardware can tell."""

    @classmethod
    def of(cls, settings: Settings, inherited: Architecture | None = None) -> Self:
        """`inherited` is the model that `model.init_from` names, which the config does not tell."""
        model = settings.model
        if model.init_from and not inherited:
            inherited = _stated_architecture(settings)
        if inherited:  # At most: new pieces first take any rows that only padded the vocabulary.
            rows = inherited.vocab_size + settings.tokenizer.extend
            inherited = inherited.model_copy(update={"vocab_size": rows})
        architecture = architecture_for(model, inherited or expected_vocab_size(settings.tokenizer))
        return cls(architecture, settings.train, settings.parallel, model.dropout)

    @property
    def parameters(self) -> int:
        """Of the whole model, with the padding of its vocabulary."""
        size = self.words * self.parallel.tensor
        return self.architecture.model_copy(update={"vocab_size": size}).parameters

    @cached_property
    def micro_batch(self) -> int:
        return micro_batch_size(self.train, self.parallel)

    @cached_property
    def micro_batches(self) -> int:
        return micro_batch_count(self.train, self.parallel)

    @property
    def played_micro_batches(self) -> int:
        """Enough to fill the pipeline. Further ones only repeat its steady state."""
        name = name_in_effect(self.architecture, self.parallel)
        return min(self.micro_batches, settling_count(name, self.parallel.pipeline))

    @cached_property
    def schedule(self) -> Schedule:
        return schedule_for(self.architecture, self.parallel, self.played_micro_batches)

    @property
    def postpones_weights(self) -> bool:
        """PyTorch's kernels cannot, and leave a schedule's passes for weights empty."""
        return self.tuned and self.schedule.splits

    @property
    def tokens(self) -> int:
        """In a micro-batch."""
        return self.micro_batch * self.architecture.context

    @property
    def value_bytes(self) -> int:
        """Of weights, gradients and the residual stream."""
        return 4 if self.train.precision in ("fp32", "auto") else 2

    @property
    def narrow(self) -> bool:
        """Whether products, and the activations between them, are in 16 bits."""
        return self.products != "fp32"

    @cached_property
    def stream_bytes(self) -> int:
        """One micro-batch's residual stream, which every tensor rank holds whole."""
        return self.tokens * self.architecture.hidden * self.value_bytes

    @property
    def scores(self) -> int:
        """In one block's attention matrices, which only PyTorch's kernels with dropout form."""
        model = self.architecture
        return self.tokens * model.context * model.heads // self.parallel.tensor

    @cached_property
    def tuned(self) -> bool:
        train = self.train
        return (train.kernels, self.value_bytes, train.device) == ("tuned", 4, "cpu")

    @property
    def own_optimizer(self) -> bool:
        """Whether our `ShardedOptimizer` runs, and not DeepSpeed's ZeRO."""
        return self.tuned and self.parallel.zero == 1

    @property
    def keeps_packed_weights(self) -> bool:
        return self.tuned and self.parallel.zero < 3 and self.micro_batches > 1

    @cached_property
    def bucket(self) -> int:
        return bucket_size(self.architecture.parameters, self.parallel)

    @cached_property
    def words(self) -> int:
        """One tensor rank's rows of the token table."""
        return padded(self.architecture.vocab_size, self.parallel.tensor) // self.parallel.tensor

    @property
    def table_parameters(self) -> int:
        return self.words * self.architecture.hidden

    @cached_property
    def block_parameters(self) -> int:
        return self._share(self.architecture.block_matrices())

    @cached_property
    def orthogonalised(self) -> list[Matrix]:
        """Those of one block that Muon takes."""
        matrices = self.architecture.block_matrices().values()
        return [each for each in matrices if isinstance(rule_for(each, self.train), Muon)]

    def muon_parameters(self, stage: Stage) -> int:
        """Of `stage.parameters`."""
        return stage.blocks * self._share(dict(enumerate(self.orthogonalised)))

    def _share(self, matrices: Mapping[Any, Matrix]) -> int:
        """How many of their values one tensor rank holds."""
        shares = (matrix.share(0, self.parallel.tensor) for matrix in matrices.values())
        return sum(len(rows) * len(columns) for rows, columns in shares)

    @cached_property
    def block_cost(self) -> BlockCost:
        cost = self.architecture.block_cost(self.parallel.tensor)
        if not self.narrow:
            return cost
        # All is halved but the residual stream's own copies and passes.
        return cost._replace(
            kept=(cost.kept + 2) / 2,
            passing=(cost.passing + 4) / 2,
            traffic=(cost.traffic + 16) / 2,
            waiting=(cost.waiting + 2) / 2,
        )

    @cached_property
    def stages(self) -> list[Stage]:
        model, schedule, stages = self.architecture, self.schedule, []
        inputs, outputs = model.input_matrices(), model.output_matrices()
        for number in range(self.parallel.pipeline):
            blocks = sum(schedule.blocks[chunk] for chunk in schedule.chunks_of(number))
            first, last = number == schedule.owners[0], number == schedule.owners[-1]
            ends = (inputs if first else {}) | (outputs if last else {})
            parameters = blocks * self.block_parameters + self._share(ends)
            recomputes = number in self.parallel.recomputing_stages
            stages.append(Stage(number, blocks, recomputes, first, last, parameters))
        return stages
