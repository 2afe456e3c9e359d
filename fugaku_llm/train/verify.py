"""Does a layout compute what one process does? A short run of a small model answers."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fugaku_llm.config.model import ModelSettings
from fugaku_llm.config.parallel import ParallelSettings, chunk_count
from fugaku_llm.config.train import TrainSettings
from fugaku_llm.model.architecture import Architecture
from fugaku_llm.model.families import architecture_for
from fugaku_llm.train.launch.exchange import Rank
from fugaku_llm.train.launch.supervisor import launch

TOLERANCE = 1e-4
NARROW_TOLERANCES = 2e-3, 2e-2
"""With 16-bit products: of the loss, and of the gradient's norm."""
_INIT_STD = 0.05


@dataclass(frozen=True)
class Trial:
    """Sized to the layout, with a vocabulary that needs padding and a clip that always acts."""

    architecture: Architecture
    train: TrainSettings
    parallel: ParallelSettings
    dropout: float
    narrow: bool = False
    """On the fastest 16-bit products that every rank has, whether or not they gain."""

    @classmethod
    def of(
        cls,
        train: TrainSettings,
        parallel: ParallelSettings,
        dropout: float,
        like: dict[str, Any] | None = None,
    ) -> "Trial":
        """`like` is the real model's shape, whose family, tying and sharing of heads are kept."""
        heads = parallel.tensor * (2 if parallel.tensor < 3 else 1)
        layers = parallel.pipeline * chunk_count(parallel, 2 * parallel.pipeline) + 2
        shape = {"layers": layers, "hidden": 12 * heads, "heads": heads}
        if like and like["family"] != "gpt2":
            shape |= {key: like[key] for key in ("family", "tie_embeddings")}
            shape |= {"kv_heads": math.gcd(like["kv_heads"], heads), "mlp": 31 * heads + 1}
            shape |= {"sliding_window": 5} if like["sliding_window"] else {}
        model = ModelSettings.model_validate(shape | {"context": 16})
        architecture = architecture_for(model, 128 * parallel.tensor - 27)
        small = TrainSettings(
            steps=20,
            # Enough to fill a pipeline.
            global_batch=2 * (parallel.pipeline + 1) * parallel.data,
            micro_batch=2,
            lr=3e-3,
            clip=0.1,
            **train.model_dump(include={"threads", "kernels", "device", "optimizer", "z_loss"}),
        )
        return cls(architecture, small, parallel, dropout)

    def sample(self, number: int) -> np.ndarray:
        """A noisy count over the whole vocabulary: there is something to learn."""
        random = np.random.default_rng(number)
        size = self.architecture.vocab_size
        steps = random.integers(1, 3, self.architecture.context + 1)
        return (random.integers(size) + steps.cumsum()) % size

    def __call__(self, rank: Rank) -> dict:
        from fugaku_llm.model.weights import RandomWeights
        from fugaku_llm.train.precision import shared_times
        from fugaku_llm.train.reference import train_in_one_process
        from fugaku_llm.train.trainer import Trainer

        weights = RandomWeights(self.architecture, self.train.seed, _INIT_STD)
        times = shared_times(self.train) if self.narrow else {}
        if self.narrow and not times:
            return {}
        products = min(times, key=times.__getitem__, default=None)
        trainer = Trainer(
            self.architecture, self.train, self.parallel, self.dropout, instruction_set=products
        )
        trainer.load(weights)
        steps = [trainer.step(self.sample) for _ in range(self.train.steps)]
        if rank.number:
            return {}
        expected = np.array(
            train_in_one_process(self.architecture, self.train, self.dropout, weights, self.sample)
        )
        found = np.array([(step.loss, step.grad_norm) for step in steps], dtype=float)
        loss, norm = np.nan_to_num(abs(found / expected - 1), nan=1.0).max(0).tolist()
        most_loss, most_norm = NARROW_TOLERANCES if self.narrow else (TOLERANCE, TOLERANCE)
        return {
            "loss_error": loss,
            "grad_norm_error": norm,
            "clipped_steps": int((expected[:, 1] > self.train.clip).sum()),
            "kernels": trainer.kernels.description,
            "collectives": rank.collectives,
            "passed": loss <= most_loss and norm <= most_norm,
        }


def verify_layout(
    train: TrainSettings,
    parallel: ParallelSettings,
    dropout: float,
    like: dict[str, Any] | None = None,
    narrow: bool = False,
) -> dict:
    """The largest relative errors over twenty steps, and whether they pass.

    Nothing, if 16-bit products are asked for and there are none.
    """
    trial = replace(Trial.of(train, parallel, dropout, like), narrow=narrow)
    return dict(launch(trial, trial.train, parallel))


def standard_layouts(base: ParallelSettings) -> list[ParallelSettings]:
    """Each kind of parallelism alone, then all three together."""
    degrees = [
        {"tensor": 2},
        {"tensor": 3},
        {"pipeline": 2},
        {"pipeline": 3},
        {"data": 2},
        {"data": 2, "zero": 2},
        {"data": 2, "zero": 3},
        {"tensor": 2, "pipeline": 2, "data": 2},
    ]
    alone = {"tensor": 1, "pipeline": 1, "data": 1, "zero": 1, "shape": None, "recompute": False}
    return [base.model_copy(update=alone | layout) for layout in degrees]
