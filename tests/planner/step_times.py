"""Layouts side by side, planned and measured: `python -m tests.planner.step_times`.

It may be given a number of rounds, and then names of models.
Each layout's ranks stay alive and take a step in turn, so that a slow spell of the machine falls
on all alike. It needs two quiet cores, and fails if a layout that the planner was not fitted to
is off by more than 15%.
"""

import multiprocessing
import statistics
import sys
from dataclasses import dataclass, replace
from multiprocessing.connection import Client, Listener
from tempfile import TemporaryDirectory

import pandas as pd

from fugaku_llm.kernels.native import supported_instruction_sets
from fugaku_llm.planner.hardware import Hardware
from fugaku_llm.planner.step import step_time
from fugaku_llm.planner.workload import Workload
from fugaku_llm.train.launch.supervisor import launch
from tests.planner.measure import steps_on_noise, workload

MOST_ERROR = 0.15
SPLIT = {"pipeline": 2, "schedule": "zero_bubble"}
# A model's first layout is one rank. The planner's constants were fitted to the default model.
MODELS = {
    "default": (
        {"layers": 4, "hidden": 256, "global_batch": 8},
        [{}, {"data": 2}, {"data": 2, "precision": "auto"}, {"data": 2, "zero": 2}, {"threads": 2}],
    ),
    "hidden-384": (
        {"layers": 6, "hidden": 384, "global_batch": 8, "micro_batch": 2},
        [
            *(
                {},
                {"data": 2},
                {"tensor": 2},
                {"pipeline": 2},
                {"pipeline": 2, "schedule": "interleaved"},
            ),
            *(SPLIT | {"chunks": chunks} for chunks in (1, 2, 3)),
        ],
    ),
    "llama-512": (
        {"layers": 4, "hidden": 512, "global_batch": 6, "micro_batch": 1}
        | {"family": "llama", "kv_heads": 2},
        [{}, {"tensor": 2}, {"data": 2}, {"pipeline": 2}, SPLIT],
    ),
}


@dataclass(frozen=True)
class InTurns:
    work: Workload
    address: str

    def __call__(self, rank):
        from fugaku_llm.train.rank_sync import from_every_rank, from_rank_zero

        steps, referee = steps_on_noise(self.work), None if rank.number else Client(self.address)
        while from_rank_zero(lambda: referee.recv()):
            step = next(steps)
            parts = from_every_rank((step.seconds, step.communication_seconds, step.idle_seconds))
            if referee:
                columns = list(zip(*parts, strict=True))
                # The rank that communicates least has waited least for the other's computation.
                referee.send([*map(statistics.mean, columns), min(columns[1])])


def serve(work, address):
    launch(InTurns(work, address), work.train, work.parallel)


def race(shape, layouts, rounds):
    works = [workload(context=256, vocab_size=8192, **shape | layout) for layout in layouts]
    if supported_instruction_sets(narrow=True):
        works = [replace(w, products="bf16") if w.train.precision == "auto" else w for w in works]
    with TemporaryDirectory() as folder, Listener(f"{folder}/turns") as listener:
        lines, rows = [], []
        for work in works:
            multiprocessing.Process(target=serve, args=(work, listener.address)).start()
            lines.append(listener.accept())
        # The first steps map memory.
        for number in range(-2, rounds):
            for layout, work, line in zip(layouts, works, lines, strict=True):
                line.send(True)
                measured = line.recv()
                if number >= 0:
                    planned = step_time(work, Hardware.of(None, work)).total
                    rows.append((str(layout), planned, *measured))
        for line in lines:
            line.send(False)
    columns = ["layout", "planned", "measured", "communication", "idle", "of_the_slowest"]
    table = pd.DataFrame(rows, columns=columns).groupby("layout", sort=False).mean()
    for share in ("communication", "idle", "of_the_slowest"):
        table[share] /= table.measured
    speedup = table.measured.iloc[0] / table.measured
    return table.assign(error=table.planned / table.measured - 1, speedup=speedup)


if __name__ == "__main__":
    missed = []
    for name in sys.argv[2:] or MODELS:
        table = race(*MODELS[name], rounds=int(sys.argv[1]) if sys.argv[1:] else 10)
        print(name, table.round(3).to_string(), sep="\n", flush=True)
        if name != "default":
            missed += [f"{name} {row}" for row in table.index[table.error.abs() > MOST_ERROR]]
    if missed:
        sys.exit("\n".join([f"The plan is off by more than {MOST_ERROR:.0%} for:", *missed]))
