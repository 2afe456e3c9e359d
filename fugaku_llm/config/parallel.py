"""The `parallel` section, and which layouts a model allows."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from fugaku_llm.config.base import Count, KeyProblem, Positive, Section, Whole
from fugaku_llm.config.train import TrainSettings

ScheduleName = Literal["1f1b", "interleaved", "zero_bubble"]
TransportName = Literal["auto", "gloo", "mpi", "shm", "utofu"]


class ParallelSettings(Section):
    tensor: Count = 1
    """Ranks that share each layer. Must divide `model.heads`."""
    pipeline: Count = 1
    """Stages that the layers are divided into."""
    data: Count = 2
    """Copies of the model. Must divide `train.global_batch`."""
    zero: Annotated[Whole, Field(le=3)] = 1
    """What the copies share out: 1 the optimizer, 2 also gradients, 3 also weights."""
    recompute: bool | tuple[Whole, ...] = False
    """Recompute activations in the backward pass: everywhere, or on the listed stages (from 0)."""
    schedule: ScheduleName = "1f1b"
    """The order of a pipeline's passes. The later ones idle less, and take more memory."""
    chunks: Count | None = None
    """Parts of the model on each stage, for `interleaved` and `zero_bubble`. By default two."""
    collectives: Literal["tofu", "native"] = "tofu"
    """Our schedules, or the transport's own."""
    shape: str | None = None
    """The torus that the ranks form, such as 48x6x48, where the machine does not tell."""
    launcher: str = Field(default="local", min_length=1)
    """`local`, `mpiexec`, `srun`, `torchrun`, or a command such as `mpiexec -n {ranks}`."""
    transport: TransportName = "auto"
    """`auto` takes uTofu on Fugaku, shared memory on one host, and else MPI or Gloo."""
    timeout_minutes: Positive = 10.0
    """How long a rank waits for another before it stops the run."""

    @property
    def ranks(self) -> int:
        return self.tensor * self.pipeline * self.data

    @property
    def recomputing_stages(self) -> tuple[int, ...]:
        if isinstance(self.recompute, bool):
            return tuple(range(self.pipeline)) if self.recompute else ()
        return self.recompute

    def __str__(self) -> str:
        return f"tensor {self.tensor} × pipeline {self.pipeline} × data {self.data}"

    @model_validator(mode="after")
    def _degrees_agree(self) -> Self:
        if self.zero == 0:
            raise KeyProblem(
                "zero",
                "without ZeRO, DeepSpeed clips and scales gradients wrongly. "
                "Use 1, which also works on one rank.",
            )
        if self.zero > 1 and self.pipeline > 1:
            raise KeyProblem(
                "zero", f"ZeRO {self.zero} cannot run with a pipeline. Use zero: 1 or pipeline: 1."
            )
        if self.collectives == "native" and self.transport in ("shm", "utofu"):
            raise KeyProblem(
                "transport",
                f"{self.transport} has no collectives of its own. Use auto, or collectives: tofu.",
            )
        if self.schedule == "1f1b" and (self.chunks or 1) > 1:
            raise KeyProblem(
                "chunks",
                "1f1b has one chunk on each stage. Set schedule: interleaved or zero_bubble.",
            )
        if any(stage >= self.pipeline for stage in self.recomputing_stages):
            raise KeyProblem("recompute", f"the stages are numbered 0 to {self.pipeline - 1}.")
        return self


def chunk_count(parallel: ParallelSettings, layers: int) -> int:
    """On each stage."""
    if parallel.schedule == "1f1b" or parallel.pipeline == 1:
        return 1
    return parallel.chunks or min(2, most_chunks(parallel.pipeline, layers))


def most_chunks(stages: int, layers: int) -> int:
    """The head counts as a layer."""
    return (layers + 1) // stages


def schedule_text(name: str, chunks: int) -> str:
    return name + f" with {chunks} chunks" * (chunks > 1)


def micro_batch_size(train: TrainSettings, parallel: ParallelSettings) -> int:
    per_copy = train.global_batch // parallel.data
    # A pipeline with fewer micro-batches than stages never fills.
    most = max(1, min(4, per_copy // parallel.pipeline))
    return train.micro_batch or max(n for n in range(1, most + 1) if per_copy % n == 0)


def micro_batch_count(train: TrainSettings, parallel: ParallelSettings) -> int:
    """How many micro-batches each copy of the model works through in a step."""
    return train.global_batch // (parallel.data * micro_batch_size(train, parallel))


def bucket_size(parameters: int, parallel: ParallelSettings) -> int:
    """How many gradients DeepSpeed's own optimizers reduce at a time."""
    share = parameters // (parallel.tensor * parallel.pipeline)
    # ZeRO 2 and 3 save memory only if a bucket is a fraction of the gradients.
    return min(2**24, share if parallel.zero == 1 else share // 8 + 1)


def _divisors(number: int) -> list[int]:
    small = [n for n in range(1, math.isqrt(number) + 1) if number % n == 0]
    return sorted({*small, *(number // n for n in small)})


def valid_layouts(layers: int, heads: int, micro_batches: int) -> list[tuple[int, int, int]]:
    """Every (tensor, pipeline, data) for a step of `micro_batches` over all ranks."""
    copies = _divisors(micro_batches)
    return [(t, p, d) for t in _divisors(heads) for p in range(1, layers + 1) for d in copies]


def layout_problem(
    parallel: ParallelSettings, train: TrainSettings, layers: int, heads: int
) -> KeyProblem | None:
    """Why a layout cannot run this model and batch, with the nearest ones that can."""
    global_batch, micro_batch = train.global_batch, train.micro_batch or 1
    if global_batch % micro_batch:
        return KeyProblem(
            "train.micro_batch",
            f"{micro_batch} does not divide train.global_batch ({global_batch}).",
        )
    if heads % parallel.tensor:
        key, reason = "tensor", f"{parallel.tensor} does not divide model.heads ({heads})"
    elif parallel.pipeline > layers:
        key, reason = "pipeline", f"{parallel.pipeline} is more than model.layers ({layers})"
    elif global_batch % (micro_batch * parallel.data):
        each = f" × train.micro_batch ({micro_batch})" if micro_batch > 1 else ""
        key = "data"
        reason = f"{parallel.data}{each} does not divide train.global_batch ({global_batch})"
    elif chunk_count(parallel, layers) > (most := most_chunks(parallel.pipeline, layers)):
        return KeyProblem(
            "parallel.chunks",
            f"{layers} layers do not make {parallel.chunks} chunks on each of "
            f"{parallel.pipeline} stages. Use at most {most}.",
        )
    else:
        return None

    asked = (parallel.tensor, parallel.pipeline, parallel.data)

    def distance(layout: tuple[int, int, int]) -> float:
        degrees = sum(abs(math.log(a / b)) for a, b in zip(layout, asked, strict=True))
        return degrees + abs(math.log(math.prod(layout) / parallel.ranks))

    layouts = valid_layouts(layers, heads, global_batch // micro_batch)
    nearest = sorted((x for x in layouts if parallel.zero == 1 or x[1] == 1), key=distance)[:3]
    offers = ", ".join(f"{{tensor: {t}, pipeline: {p}, data: {d}}}" for t, p, d in nearest)
    return KeyProblem(f"parallel.{key}", f"{reason}. The nearest valid layouts are {offers}.")
