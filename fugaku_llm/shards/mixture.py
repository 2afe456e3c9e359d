"""The weighted blend of all sources that training reads."""

from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fugaku_llm.config.base import Record
from fugaku_llm.errors import UserError
from fugaku_llm.progress import log
from fugaku_llm.shards.data import HeldOutSet
from fugaku_llm.shards.order import Blend, Switch, window_start
from fugaku_llm.shards.shard import Shard
from fugaku_llm.shards.stream import TokenStream
from fugaku_llm.shards.windows import spread_window
from fugaku_llm.store import Artifact
from fugaku_llm.store.atomic import save_array
from fugaku_llm.tokenizer import Tokenizer

if TYPE_CHECKING:
    import pandas as pd

# Beyond about four epochs, repeated text is worth much less than new text.
MOST_USEFUL_EPOCHS = 4


class ShardedSource(Record):
    name: str
    weight: float | None
    train: list[Shard]
    valid: list[Shard]


def write_mixture(
    artifact: Artifact, tokenizer: Tokenizer, sources: Sequence[ShardedSource]
) -> None:
    """Check every shard, and record all that a rank needs in one manifest."""
    for number, source in enumerate(sources):
        if not source.train:
            raise UserError(f"Source '{source.name}' has no training text that gives a token.")
        for shard in (*source.train, *source.valid):
            shard.check()
            if shard.tokenizer_checksum != tokenizer.checksum:
                raise UserError(
                    f"{shard.file('.bin')} was written with another tokenizer than this run's. "
                    f"Delete {shard.prefix.parent} and run again."
                )
        counts = np.zeros(tokenizer.vocab_size, np.int64)
        for shard in source.train:
            counts += np.load(shard.file(".npy"))
        save_array(artifact.path / f"counts-{number}.npy", counts)
    artifact.finish(
        tokenizer_checksum=tokenizer.checksum,
        vocab_size=tokenizer.vocab_size,
        eos_id=tokenizer.eos_id,
        sources=[source.model_dump(mode="json") for source in sources],
    )


def shares_of(weights: Sequence[float | None], sizes: Sequence[int]) -> list[Fraction]:
    """Weights scaled to sum to 1. Sources without one divide what the others leave, by size."""
    given = [None if weight is None else Fraction(str(weight)) for weight in weights]
    claimed = sum(weight for weight in given if weight is not None)
    if None not in given:
        return [weight / claimed for weight in given if weight is not None]
    rest = sum(size for weight, size in zip(given, sizes, strict=True) if weight is None)
    return [
        (1 - claimed) * Fraction(size, rest) if weight is None else weight
        for weight, size in zip(given, sizes, strict=True)
    ]


class Annealing(NamedTuple):
    """Other weights from one sample on. Each source goes on from where it stood."""

    first_sample: int
    weights: Mapping[str, float]


class Mixture:
    """An endless sequence of samples. Opening it reads one manifest and no shard."""

    uneven = False

    def __init__(
        self, artifact: Artifact, context: int, seed: int, annealing: Annealing | None = None
    ) -> None:
        facts = artifact.facts()
        self.tokenizer_checksum: str = facts["tokenizer_checksum"]
        self.vocab_size: int = facts["vocab_size"]
        self.eos_id: int = facts["eos_id"]
        self.name = artifact.path.name
        self._artifact, self._context, self._seed = artifact, context, seed
        self._sources = [ShardedSource.model_validate(source) for source in facts["sources"]]
        self.source_names = [source.name for source in self._sources]
        self.streams = [TokenStream(source.train) for source in self._sources]
        self._shares = shares_of([s.weight for s in self._sources], [len(s) for s in self.streams])
        self._blend: Blend | Switch = Blend(self._shares)
        if annealing:
            weights = [annealing.weights.get(name, 0) for name in self.source_names]
            later = Blend(shares_of(weights, [len(s) for s in self.streams]))
            self._blend = Switch(Blend(self._shares), later, annealing.first_sample)

    def sample(self, number: int) -> NDArray[np.int64]:
        """`context + 1` tokens, decided by the data, weights, context, seed and `number` alone."""
        if number < 0:
            raise IndexError(f"there is no sample {number}")
        # A NumPy integer would overflow in the exact arithmetic.
        source, draw = self._blend.locate(int(number))
        stream = self.streams[source]
        start = window_start(draw, len(stream), self._context, f"{self._seed}/{source}")
        return stream.read_around(start, self._context + 1)

    def first(self, count: int) -> list[NDArray[np.int64]]:
        """The first samples, or none if there is no source."""
        return [self.sample(number) for number in range(count if self._sources else 0)]

    def heldout(self, name: str) -> TokenStream | None:
        shards = self._sources[self.source_names.index(name)].valid
        return TokenStream(shards) if shards else None

    def heldout_sets(self, global_batch: int, batches: int) -> Iterator[HeldOutSet]:
        for name in self.source_names:
            if (stream := self.heldout(name)) is not None and len(stream) > 1:
                windows = partial(spread_window, stream, self._context, batches * global_batch)
                yield HeldOutSet(name, windows, batches)

    def token_counts(self, name: str) -> NDArray[np.int64]:
        """How often each id occurs in a source's training tokens."""
        return np.load(self._artifact.path / f"counts-{self.source_names.index(name)}.npy")

    def check_files(self) -> None:
        """Name a missing or truncated shard now, not when a sample needs it. For one rank."""
        for source in self._sources:
            for shard in (*source.train, *source.valid):
                shard.check()

    def table(self, samples: int) -> "pd.DataFrame":
        """Each source's training tokens, its share, and its epochs in a run of `samples`."""
        import pandas as pd

        columns = {
            "source": self.source_names,
            "tokens": [len(stream) for stream in self.streams],
            "share": self.shares(samples),
            "epochs": self._epochs(samples),
        }
        return pd.DataFrame(columns)

    def shares(self, samples: int) -> list[float]:
        """Each source's part of a run of `samples`."""
        if isinstance(self._blend, Switch) and samples:
            return [self._blend.taken(n, samples) / samples for n in range(len(self._sources))]
        return [float(share) for share in self._shares]

    def warn_about_repeats(self, samples: int) -> None:
        for name, epochs in zip(self.source_names, self._epochs(samples), strict=True):
            if epochs > MOST_USEFUL_EPOCHS:
                log.warning(
                    f"Source '{name}' repeats {epochs:,.1f} times in this run. Past "
                    f"{MOST_USEFUL_EPOCHS} epochs a model mostly memorises: add text, lower the "
                    "source's weight or lower train.steps."
                )

    def _epochs(self, samples: int) -> list[float]:
        return [
            self._blend.taken(source, samples) * self._context / len(stream)
            for source, stream in enumerate(self.streams)
        ]
