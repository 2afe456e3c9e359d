"""What DeepSpeed asks of a backend, checked on one rank against serial arithmetic.

Run under mpiexec as `python -m tests.collectives.conformance COLLECTIVES TRANSPORT [SHAPE]`.
"""

import functools
import sys

import torch
import torch.distributed as dist
from torch.distributed import ReduceOp

from fugaku_llm.collectives import backend

DTYPES = [torch.float32, torch.bfloat16, torch.float16, torch.int64, torch.uint8, torch.bool]
SERIAL = {ReduceOp.SUM: torch.add, ReduceOp.MAX: torch.maximum, ReduceOp.MIN: torch.minimum}


def values(rank, shape, dtype=torch.float32):
    """Small whole numbers, whose sum is exact in every type and order."""
    generator = torch.Generator().manual_seed(rank)
    return torch.randint(0, 2 if dtype == torch.bool else 9, shape, generator=generator).to(dtype)


def serial(ranks, shape, dtype=torch.float32, op=ReduceOp.SUM):
    return functools.reduce(SERIAL[op], [values(rank, shape, dtype) for rank in ranks])


def strided(tensor):
    return torch.stack([tensor, tensor], dim=-1)[..., 0]


def check_collectives(group, ranks, shape, dtype, form):
    rank, member = dist.get_rank(), dist.get_rank(group)
    stacked = (len(ranks), *shape)
    for op in SERIAL:
        tensor = form(values(rank, shape, dtype))
        dist.all_reduce(tensor, op, group)
        assert torch.equal(tensor, serial(ranks, shape, dtype, op))

    tensor = form(values(rank, shape, dtype))
    dist.broadcast(tensor, ranks[-1], group)
    assert torch.equal(tensor, values(ranks[-1], shape, dtype))

    whole = form(torch.zeros(stacked, dtype=dtype))
    dist.all_gather_single(whole, form(values(rank, shape, dtype)), group)
    assert torch.equal(whole, torch.stack([values(each, shape, dtype) for each in ranks]))

    part, whole = form(torch.zeros(shape, dtype=dtype)), form(values(rank, stacked, dtype))
    dist.reduce_scatter_single(part, whole, group=group)
    assert torch.equal(part, serial(ranks, stacked, dtype)[member])
    assert torch.equal(whole, values(rank, stacked, dtype))


def check_other_forms(group, ranks):
    rank, member, shape = dist.get_rank(), dist.get_rank(group), (5,)
    stacked = (len(ranks), *shape)
    everyone = torch.stack([values(each, shape) for each in ranks])

    parameter = torch.nn.Parameter(values(rank, shape))
    dist.all_reduce(parameter, ReduceOp.AVG, group, async_op=True).wait()
    assert torch.equal(parameter, serial(ranks, shape) / len(ranks))

    tensor = values(rank, shape)
    dist.reduce(tensor, ranks[-1], group=group)
    assert torch.equal(tensor, serial(ranks, shape) if rank == ranks[-1] else values(rank, shape))

    blocks = [torch.zeros(shape) for _ in ranks]
    dist.all_gather(blocks, values(rank, shape), group)
    assert torch.equal(torch.stack(blocks), everyone)

    whole = values(rank, shape).repeat(len(ranks), 1)
    dist.all_gather_single(whole, whole[member], group)
    assert torch.equal(whole, everyone)

    wholes = [values(rank, (len(ranks), length)) for length in (70_001, 3)]
    works = [dist.reduce_scatter_single(w[member], w, group=group, async_op=True) for w in wholes]
    for work, whole in zip(works[::-1], wholes[::-1], strict=True):
        assert work.wait() and torch.equal(whole[member], serial(ranks, whole.shape)[member])

    part = torch.zeros(shape)
    dist.reduce_scatter(part, list(values(rank, stacked)), group=group)
    assert torch.equal(part, serial(ranks, stacked)[member])

    tensors = [values(rank, shape), values(rank, (2, 3))]
    with dist._coalescing_manager(group):
        for tensor in tensors:
            dist.all_reduce(tensor, group=group)
    assert all(torch.equal(tensor, serial(ranks, tensor.shape)) for tensor in tensors)

    blocks = [torch.zeros(shape) for _ in ranks] if member == 0 else None
    dist.gather(values(rank, shape), blocks, ranks[0], group)
    dist.scatter(part, blocks, ranks[0], group)
    assert torch.equal(part, values(rank, shape))

    objects = [None] * len(ranks)
    dist.all_gather_object(objects, "富岳" * rank, group)
    assert objects == ["富岳" * each for each in ranks]
    objects = [{"from": rank}]
    dist.broadcast_object_list(objects, ranks[-1], group)
    assert objects == [{"from": ranks[-1]}]

    with torch.inference_mode():
        dist.all_reduce(torch.ones(4000), group=group)
    dist.barrier(group)


def check_same_bits(group, ranks):
    rank = dist.get_rank()
    noise = torch.randn(3001, generator=torch.Generator().manual_seed(rank))
    for tensor, op in [(noise, ReduceOp.SUM), (torch.zeros(64) * (-1) ** rank, ReduceOp.MAX)]:
        dist.all_reduce(tensor, op, group)
        copies = torch.empty(len(ranks), len(tensor), dtype=torch.int32)
        dist.all_gather_single(copies, tensor.view(torch.int32), group)
        assert (copies == copies[0]).all()


def check_messages(group, ranks):
    rank, member = dist.get_rank(), dist.get_rank(group)
    ahead, behind = ranks[(member + 1) % len(ranks)], ranks[member - 1]
    for dtype, shape in [(torch.bfloat16, (300, 200)), (torch.bool, (3,)), (torch.int64, (0,))]:
        arrived = strided(torch.zeros(shape, dtype=dtype))
        works = [
            dist.isend(strided(values(rank, shape, dtype)), ahead, group),
            dist.irecv(arrived, behind, group),
        ]
        dist.barrier(group)  # Messages in flight must not be mistaken for a collective's.
        assert all(work.wait() for work in works)
        assert torch.equal(arrived, values(behind, shape, dtype))

    baton = torch.zeros(())
    if member > 0:
        dist.recv(baton, behind, group)
    if member < len(ranks) - 1:
        dist.send(baton + 1, ahead, group)
    assert baton == member


def check_everything(same_bits=True):
    everyone = list(range(dist.get_world_size()))
    for ranks in filter(None, [everyone, everyone[1:], everyone[::2], everyone[:1]]):
        group = dist.group.WORLD if ranks is everyone else dist.new_group(ranks)
        if dist.get_rank() not in ranks:
            continue
        if ranks is everyone:
            for dtype in DTYPES:
                check_collectives(group, ranks, (7, 3), dtype, strided)
        for shape in [(), (0,), (150_001,)]:
            check_collectives(group, ranks, shape, torch.float32, torch.clone)
        check_other_forms(group, ranks)
        if same_bits:
            check_same_bits(group, ranks)
        if len(ranks) > 1:
            check_messages(group, ranks)


if __name__ == "__main__":
    from fugaku_llm.collectives.mpi import load_mpi

    world = load_mpi().COMM_WORLD
    description = backend.start(
        rank=world.rank,
        world_size=world.size,
        collectives=sys.argv[1],
        transport=sys.argv[2],
        store=None,
        timeout_seconds=120,
        shape=sys.argv[3] if sys.argv[3:] else None,
    )
    check_everything(same_bits=sys.argv[1] == "tofu")
    backend.stop()
    if world.rank == 0:
        print(description)
