"""One real rank of a large job, whose peers are absent.

`python -m tests.planner.lone_rank STAGE MICRO_BATCHES CONFIG...` takes a step as that stage's first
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
from fugaku_llm.collectives.transports.base import Transport
from fugaku_llm.collectives.transports.posting import PostingRunner
from fugaku_llm.collectives.world import World
from fugaku_llm.config.load import load_settings
from fugaku_llm.planner.workload import Workload
from tests.planner.measure import train_on_noise


class Done:
    def wait(self):
        pass

    def finished(self):
        return True


class NoWire(Transport):
    name = "nothing"

    def __init__(self, rank, size):
        self.rank, self.size = rank, size

    def runner(self, tag):
        return PostingRunner(self, tag)

    def send(self, flat, peer, tag):
        return Done()

    def receive(self, flat, peer, tag):
        flat.zero_()
        return Done()

    def close(self):
        pass


def peak_of_lone_rank(work, stage):
    parallel = work.parallel
    rank = stage * parallel.tensor * parallel.data
    wire = NoWire(rank, parallel.ranks)
    layout = Layout(parallel.tensor, parallel.pipeline, parallel.data)
    world = World(wire, place(Torus.tofu(parse_shape(parallel.shape)), layout), "")
    os.environ.update(RANK=str(rank), LOCAL_RANK="0", WORLD_SIZE=str(parallel.ranks))
    torch.set_num_threads(work.train.threads)
    with (
        patch.object(backend, "meet", return_value=wire),
        patch.object(World, "find", return_value=world),
        patch.object(World, "fabric", TOFU),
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
    work = Workload.of(load_settings(list(map(Path, sys.argv[3:]))))
    batch = int(sys.argv[2]) * work.micro_batch * work.parallel.data
    work = replace(work, train=work.train.model_copy(update={"global_batch": batch, "threads": 1}))
    print(peak_of_lone_rank(work, int(sys.argv[1])))
