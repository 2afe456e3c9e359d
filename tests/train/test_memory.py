"""Peak memory of real ranks against the theory. Run with -s to see the table."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
import pytest

from fugaku_llm.config.parallel import ParallelSettings
from fugaku_llm.config.train import TrainSettings
from fugaku_llm.model.gpt2 import GPT2
from fugaku_llm.train.launch.supervisor import launch

MODEL = GPT2(layers=24, hidden=512, heads=8, context=8, vocab_size=1024)
# Code that is paged in, activations and message buffers.
FIXED_COST = 150e6
LAYOUTS = [
    {"data": 1},
    {"data": 1, "tensor": 2},
    {"data": 1, "tensor": 4},
    {"data": 1, "pipeline": 2},
    {"data": 1, "pipeline": 4},
    {"data": 4},
    {"data": 4, "zero": 2},
    {"data": 4, "zero": 3},
    {"data": 2, "tensor": 2, "pipeline": 2},
]


def one_sample_each(parallel):
    return TrainSettings(global_batch=parallel.data)


def theory(parallel):
    """Bytes for each parameter of the whole model: what every copy holds, and what they share."""
    held, shared = {1: (8, 8), 2: (4, 16), 3: (0, 20)}[parallel.zero]
    state = 16 if parallel.data == 1 else held + shared / parallel.data
    return state / (parallel.tensor * parallel.pipeline)


@dataclass(frozen=True)
class PeakAboveIdle:
    parallel: ParallelSettings
    folder: Path

    def __call__(self, rank):
        from fugaku_llm.model.weights import RandomWeights
        from fugaku_llm.train.checkpoints.manager import CheckpointManager
        from fugaku_llm.train.folder import RunFolder
        from fugaku_llm.train.machine import peak_memory_bytes
        from fugaku_llm.train.rank_sync import from_every_rank
        from fugaku_llm.train.trainer import Trainer

        idle = psutil.Process().memory_info().rss
        trainer = Trainer(MODEL, one_sample_each(self.parallel), self.parallel)
        trainer.load(RandomWeights(MODEL, 1, 0.02))
        for _ in range(2):
            trainer.step(lambda number: np.arange(number, number + 9))
        checkpoints = CheckpointManager(trainer, RunFolder(self.folder), "run", "layout", keep=1)
        checkpoints.save()
        checkpoints.resume()
        return max(from_every_rank(peak_memory_bytes(trainer.device) - idle))


def measure(parallel):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "metrics.jsonl").touch()
        return launch(PeakAboveIdle(parallel, Path(folder)), one_sample_each(parallel), parallel)


@pytest.mark.full
@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_a_ranks_memory_follows_the_theory(layout):
    parallel = ParallelSettings(**layout)
    peak, expected = measure(parallel), theory(parallel) * MODEL.parameters
    print(f"{parallel}, ZeRO {parallel.zero}: {peak / 1e6:.0f} MB, theory {expected / 1e6:.0f} MB")
    assert 0.9 * expected < peak < 1.2 * expected + FIXED_COST
