"""A data-parallel step of the real trainer on the emulated torus, with each kind of collectives."""

import os
import statistics
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch._dynamo  # noqa: F401  # Optimizers import it, which would take seconds in each rank.
import torch.distributed as dist

from fugaku_llm.bench.collectives.emulated import ring_order
from fugaku_llm.bench.collectives.emulation import EmulatedTorus
from fugaku_llm.bench.collectives.forks import fork_ranks
from fugaku_llm.bench.collectives.timing import TIMEOUT
from fugaku_llm.bench.result import BenchResult
from fugaku_llm.collectives import backend
from fugaku_llm.collectives.topology import Topology
from fugaku_llm.collectives.torus import format_shape
from fugaku_llm.config.parallel import ParallelSettings
from fugaku_llm.config.train import TrainSettings
from fugaku_llm.model.gpt2 import GPT2
from fugaku_llm.model.weights import RandomWeights
from fugaku_llm.train.trainer import Trainer

_MODEL = GPT2(layers=4, hidden=256, heads=4, context=256, vocab_size=8192)
_STEPS = 3


def emulate_step(topology: Topology, bits_per_second: float) -> BenchResult:
    size = len(topology.nodes)

    def train(collectives: Literal["tofu", "native"], rank: int, store: dist.Store) -> Any:
        place = ring_order(topology)[rank] if collectives == "native" else rank
        network.move_to(topology.nodes[place])
        os.environ.update(RANK=str(rank), LOCAL_RANK="0", WORLD_SIZE=str(size))
        backend.start(
            rank=rank,
            world_size=size,
            collectives=collectives,
            transport="gloo",
            store=store,
            timeout_seconds=TIMEOUT,
            shape=format_shape(topology.torus.shape),
        )
        trainer = Trainer(_MODEL, TrainSettings(global_batch=size), ParallelSettings(data=size))
        trainer.load(RandomWeights(_MODEL, seed=1, std=0.02))
        steps = [trainer.step(_sample) for _ in range(1 + _STEPS)][1:]
        dist.barrier()
        return {
            "collectives": collectives,
            "step_seconds": statistics.median(step.seconds for step in steps),
            "last_loss": steps[-1].loss,
        }

    with EmulatedTorus(topology.torus, bits_per_second) as network:
        native = fork_ranks(size, partial(train, "native"))[0]
        ours = fork_ranks(size, partial(train, "tofu"))[0]
    facts = {
        "torus": topology.describe(),
        "link_mbit": bits_per_second / 1e6,
        "parameters": _MODEL.parameters,
        "tokens_per_step": size * _MODEL.context,
    }
    speedup = native["step_seconds"] / ours["step_seconds"]
    return BenchResult(pd.DataFrame([native, ours]), speedup, "emulated", facts)


def _sample(index: int) -> np.ndarray:
    return np.random.default_rng(index).integers(_MODEL.vocab_size, size=_MODEL.context + 1)
