"""One real rank of a large job, whose peers are absent.

`python -m tests.planner.lone_rank CONFIG STAGE MICRO_BATCHES` takes a step as that stage's first
rank, and prints its peak resident bytes. DeepSpeed, the groups, the schedules and their buffers
are those of the whole job. Only the wire is faked: messages go nowhere, and zeros arrive.
"""

import os
import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import torch

from fugaku_llm.collectives import backend
from fugaku_llm.collectives.cost import TOFU
from fugaku_llm.collectives.rank_map import Layout, place
from fugaku_llm.collectives.torus import Torus, parse_shape
from fugaku_llm.config.load import load_settings
from fugaku_llm.planner.workload import Workload
from fugaku_llm.train.engine.workarounds import deepspeed
from tests.planner.measure import train_on_noise


class NoWire:
    tags = 2**31 - 1

    def __init__(self, rank, size):
        self.rank, self.size = rank, size

    def view(self, flat):
        return flat

    def send(self, view, peer, tag):
        return object(), peer

    def receive(self, view, peer, tag):
        view.zero_()
        return object(), peer

    def wait(self, requests):
        pass


def peak_of_lone_rank(work, stage):
    parallel, model = work.parallel, work.architecture
    rank = stage * parallel.tensor * parallel.data
    wire = NoWire(rank, parallel.ranks)
    layout = Layout(parallel.tensor, parallel.pipeline, parallel.data)
    world = backend.World(wire, place(Torus.tofu(parse_shape(parallel.shape)), layout), TOFU, "")

    def announced(engine, sender):
        """The previous stage would describe what it is about to send."""
        rows = work.micro_batch, model.context
        values = torch.zeros(*rows, model.hidden)
        return values, torch.zeros(rows, dtype=torch.int64), torch.zeros(1, dtype=torch.int64)

    os.environ.update(RANK=str(rank), LOCAL_RANK="0", WORLD_SIZE=str(parallel.ranks))
    torch.set_num_threads(work.train.threads)
    with (
        patch.object(backend, "open_transport", return_value=wire),
        patch.object(backend.World, "find", return_value=world),
        patch.object(deepspeed.PipelineEngine, "_recv_tensor_meta", announced),
    ):
        backend.start(
            rank=rank,
            world_size=parallel.ranks,
            collectives="tofu",
            transport="mpi",
            store=None,
            timeout_seconds=60,
        )
        return train_on_noise(work, steps=1)[1]


if __name__ == "__main__":
    work = Workload.of(load_settings([Path(sys.argv[1])]))
    batch = int(sys.argv[3]) * work.micro_batch * work.parallel.data
    work = replace(work, train=work.train.model_copy(update={"global_batch": batch, "threads": 1}))
    print(peak_of_lone_rank(work, int(sys.argv[2])))
