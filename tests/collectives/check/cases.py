"""Seeded collectives for check.c: our compiled programs, with results that NumPy worked out."""

from collections import Counter
from functools import reduce

import numpy as np

from fugaku_llm.collectives import native
from fugaku_llm.collectives.program import RECEIVE, SEND, compile_program, message_program
from fugaku_llm.collectives.schedules import ALGORITHMS, Schedule
from fugaku_llm.collectives.topology import Grid

RANKS = 8
GROUPS = [
    (range(8), (2, 2, 2, 1)),
    (range(2, 8), (3, 2, 1)),
    ((0, 2, 4, 6), (2, 2)),
    ((7, 1, 3), (3, 1)),
    ((0, 5), (2, 1)),
]
OPERATIONS = {"SUM": np.add, "MAX": np.maximum}
DTYPES = ["float32", "float64", "float16", "int64", "int32", "uint8"]


def _collective(random):
    """For each member: its rank, the call, its input, and where what result must lie."""
    ranks, sides = GROUPS[tag := random.integers(len(GROUPS))]
    collective, size = random.choice(sorted(ALGORITHMS)), len(ranks)
    algorithm, operation = random.choice(ALGORITHMS[collective]), random.choice(list(OPERATIONS))
    in_blocks = collective in ("reduce_scatter", "all_gather")
    length = int(2 ** random.uniform(0, 11.5))
    length += in_blocks * (-length % size)
    grid, root = Grid(random.permutation(size).reshape(sides)), int(random.integers(size))
    schedule = Schedule(collective, algorithm, grid, length, int(random.choice([1, 2, 4])), root)
    inputs = random.integers(30, size=(size, length)).astype(random.choice(DTYPES))
    result, block = reduce(OPERATIONS[operation], inputs), length // size
    if collective == "broadcast":
        result = inputs[root]
    elif collective == "all_gather":
        result = inputs.reshape(size, size, block)[range(size), range(size)].ravel()
    for member, rank in enumerate(ranks):
        own = collective == "reduce_scatter"
        start, stop = (member * block, (member + 1) * block) if own else (0, length)
        program = compile_program(schedule, ranks, member, in_blocks)
        # Eight ranks have too few lanes to reach every interface.
        program.rows[program.rows[:, 0] == SEND, 5] += random.integers(6)
        yield rank, (program, operation, tag, True), inputs[member], start, result[start:stop]


def _message(random):
    sender, receiver = random.choice(RANKS, 2, replace=False).tolist()
    content = random.integers(256, size=int(2 ** random.uniform(0, 13)), dtype=np.uint8)
    tag = 100 + random.integers(2)
    for rank, action, peer in ((sender, SEND, receiver), (receiver, RECEIVE, sender)):
        call = message_program(action, peer, len(content), 3000), "SUM", tag, False
        yield rank, call, content * (action == SEND), 0, content


def write_cases(path, count, seed=0):
    """`count` collectives, with messages between them. Returns how many results each rank has."""
    random, results = np.random.default_rng(seed), Counter()
    with path.open("wb") as file:
        file.write(np.int64(RANKS))
        for number in range(count):
            parts = [*_collective(random), *(_message(random) if number % 3 == 0 else ())]
            for rank, (program, operation, *channel), values, start, result in parts:
                kind = native.TYPES.index(values.dtype.name), native.OPERATIONS.index(operation)
                call = len(program.rows), program.scratch_length, *kind, *channel
                sizes = values.nbytes, start * values.itemsize, result.nbytes
                header = np.array([rank, number, *call, *sizes], np.int64)
                for array in (header, program.rows, values, result):
                    file.write(array.tobytes() + bytes(-array.nbytes % 8))
                results[rank] += 1
    return results
