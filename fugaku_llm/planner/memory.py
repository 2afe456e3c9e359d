"""Peak resident memory: of a training rank, of export, and of scoring."""

from dataclasses import dataclass

from fugaku_llm.model.architecture import Architecture
from fugaku_llm.planner.workload import Stage, Workload
from fugaku_llm.train.engine.passes import SENDS_UNDER_WAY, Pass

RUNTIME_BYTES = 330_000_000
"""Python with PyTorch and DeepSpeed, as measured on x86."""
_SCORING_RUNTIME_BYTES = 500_000_000
_EXPORT_FILE_BYTES = 2 * 10**9
_LOSS_TILE_TOKENS, _NARROW_LOSS_TILE_TOKENS = 384, 512
_NARROW_SCRATCH_BYTES = 8 << 20
"""Of each thread, for packed operands and waiting sums."""
_COLLECTIVE_SCRATCH_BYTES = 32 << 20
"""Of one group at most: what four lanes receive in a round, on each of two streams."""


@dataclass(frozen=True)
class RankMemory:
    """Bytes."""

    weights: int
    gradients: int
    optimizer: int
    activations: int
    buffers: int
    """For collectives and the optimizer's step, beyond what they take over from activations."""
    runtime: int = RUNTIME_BYTES

    @property
    def total(self) -> int:
        return sum(vars(self).values())


def rank_memory(work: Workload) -> RankMemory:
    """That of the rank which needs most."""
    return max((stage_memory(work, stage) for stage in work.stages), key=lambda each: each.total)


def stage_memory(work: Workload, stage: Stage) -> RankMemory:
    count, size = stage.parameters, work.value_bytes
    copies, zero = work.parallel.data, work.parallel.zero
    weights = size * count // (copies if zero == 3 else 1)
    if work.keeps_packed_weights:
        packed = stage.blocks * work.block_parameters + stage.last * work.table_parameters
        weights += (4 if work.narrow else 8) * packed
    gradients = size * count // (copies if zero > 1 else 1)
    # Two moments or Muon's one, and under DeepSpeed's own step a master copy of the weights.
    optimizer = (
        (8 if work.own_optimizer else 12) * count - 4 * work.muon_parameters(stage)
    ) // copies
    activations = _activations(work, stage)
    if work.own_optimizer and copies == 1 and work.micro_batches == 1:
        # Each gradient is born as backward frees activations, and takes their place.
        activations = max(_passing(work, stage), activations - gradients)
    buffers = _buffers(work, stage)
    buffers += max(0, _whole_matrices(work, stage) - activations)
    buffers += work.narrow * work.train.threads * _NARROW_SCRATCH_BYTES
    buffers += (work.parallel.tensor > 1) * min(work.stream_bytes, _COLLECTIVE_SCRATCH_BYTES)
    return RankMemory(weights, gradients, optimizer, activations, buffers)


def _whole_matrices(work: Workload, stage: Stage) -> int:
    """What Muon gathers on an owner, and the iteration's copies of the largest matrix."""
    if not (stage.blocks and work.orthogonalised):
        return 0
    largest = max(each.rows * each.columns for each in work.orthogonalised)
    gram = max(min(shape) for each in work.orthogonalised for shape in each.projections()) ** 2
    parallel = work.parallel
    # Under plain ZeRO 1, most matrices lie whole on their owners.
    scattered = parallel.tensor > 1 or parallel.zero == 3
    gathered = max(largest, scattered * work.muon_parameters(stage) // parallel.data)
    return 4 * (
        gathered * (parallel.tensor * parallel.data > 1) + (2 + scattered) * largest + 4 * gram
    )


def _kept_by_block(work: Workload) -> float:
    """What a block keeps for its backward pass, for one micro-batch."""
    cost, stream = work.block_cost, work.stream_bytes
    kept = stream * (cost.kept if work.tuned else cost.kept_by_torch)
    if work.dropout and not work.tuned:
        # Probabilities before and after dropout, masks of a byte a value, and the holes that
        # hashing those leaves in the heap.
        kept += work.scores * (4 + work.value_bytes + 1 + 8) + 2 * stream / work.value_bytes
    return kept


def _passing(work: Workload, stage: Stage) -> int:
    """What exists only while one block, or the loss, is being computed."""
    stream, cost = work.stream_bytes, work.block_cost
    block = stream * cost.passing + stage.recomputes * _kept_by_block(work)
    if work.dropout and not work.tuned:
        block += 20 * work.scores
    if not stage.last:
        return int(block)
    if work.tuned:
        tile = _NARROW_LOSS_TILE_TOKENS if work.narrow else _LOSS_TILE_TOKENS
        loss = 4 * work.words * min(work.tokens, tile)
    else:
        loss = 12 * work.words * work.tokens
    # The table's new gradient stands beside the sum so far.
    return int(max(block, 3 * stream + loss + work.value_bytes * work.table_parameters))


def _activations(work: Workload, stage: Stage) -> int:
    """At the worst moment of the schedule."""
    stream, schedule = work.stream_bytes, work.schedule
    kept = stream if stage.recomputes else _kept_by_block(work)
    waiting = work.postpones_weights * work.block_cost.waiting * stream
    by_block = {"forward": kept, "backward": waiting - kept, "weights": -waiting}
    # Beside that, a chunk's output stays until it has gone backward.
    by_chunk = {"forward": stream, "backward": -stream, "weights": 0}

    def change(order: str, each: Pass) -> float:
        if order == "receive":
            return stream
        output = by_chunk[each.kind] * (each.chunk < len(schedule.owners) - 1)
        return schedule.blocks[each.chunk] * by_block[each.kind] + output - stream * arrives(each)

    def arrives(each: Pass) -> bool:
        return schedule.sender(each) not in (None, stage.number)

    sent = SENDS_UNDER_WAY * stream * (work.parallel.pipeline > 1)
    return int(schedule.most_held(stage.number, change) + sent + _passing(work, stage))


def _buffers(work: Workload, stage: Stage) -> int:
    count, copies = stage.parameters, work.parallel.data
    share = 4 * count // copies
    if work.own_optimizer:  # Our collectives sum the gradients where they lie.
        ours = work.parallel.collectives == "tofu"
        return (copies > 1) * (min(share, _COLLECTIVE_SCRATCH_BYTES) if ours else share)
    # The optimizer's step takes a flat fp32 copy of this rank's gradients.
    if work.parallel.zero < 3:
        return share + 2 * 4 * work.bucket
    gathered = 2 * work.value_bytes * (work.table_parameters + work.block_parameters)
    return max(share, gathered) + 4 * work.bucket


def export_memory(architecture: Architecture) -> int:
    """Export holds one file at a time, and copies of the matrix that it is putting together."""
    matrix = 4 * max(each.rows * each.columns for each in architecture.matrices().values())
    file = min(4 * architecture.parameters, max(_EXPORT_FILE_BYTES, matrix))
    return _SCORING_RUNTIME_BYTES + file + 2 * matrix


def evaluation_memory(architecture: Architecture) -> int:
    """The whole model in fp32, with one full window's cache, activations and logits."""
    hidden = architecture.hidden
    per_token = 2 * architecture.layers * hidden + 24 * hidden + 3 * architecture.vocab_size
    return _SCORING_RUNTIME_BYTES + 4 * (architecture.parameters + architecture.context * per_token)


def reference_memory(weight_bytes: int) -> int:
    """Of a model whose shape we may not know, with a tenth more for what a window needs."""
    return _SCORING_RUNTIME_BYTES + weight_bytes * 11 // 10
