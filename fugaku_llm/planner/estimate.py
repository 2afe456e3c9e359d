"""A whole run on one machine: the planner's figures, joined with the queue table's."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from fugaku_llm.cluster.allocation import Allocation, allocate_training
from fugaku_llm.cluster.machine import GIB, Machine, load_machine
from fugaku_llm.config.run import Settings
from fugaku_llm.errors import UserError
from fugaku_llm.planner.hardware import Hardware
from fugaku_llm.planner.memory import RankMemory, rank_memory
from fugaku_llm.planner.step import StepTime, step_time
from fugaku_llm.planner.workload import Workload
from fugaku_llm.train.starting_point import resolve_starting_point

LOCAL = "local"
MACHINE_HELP = (
    f"{LOCAL}, a profile such as fugaku, or a queue table's file "
    "(default: follows from `site` and parallel.launcher)"
)


def choose_machine(settings: Settings, name: str | None, cluster: bool = False) -> Machine | None:
    """The queue table that a config is meant for. None stands for this machine."""
    site, launcher = settings.site, settings.parallel.launcher
    if not (name := name or site.machine):
        pjm = site.volumes or site.python or site.environment
        if not pjm and (launcher.startswith("srun") or site.cores or site.memory_gib):
            name = "slurm"
        elif pjm or cluster or site.group or launcher not in ("local", "torchrun"):
            name = "fugaku"
    if name in (None, LOCAL):
        return None
    return load_machine(site.model_copy(update={"machine": name}))


def workload_of(settings: Settings) -> Workload:
    start = resolve_starting_point(settings)
    return Workload.of(settings, start.known_architecture() if start else None)


@dataclass(frozen=True)
class Estimate:
    settings: Settings
    work: Workload
    hardware: Hardware
    allocation: Allocation | None
    refusal: str | None
    """Why no queue takes the job."""

    @classmethod
    def of(
        cls, settings: Settings, work: Workload, machine: Machine | None, hardware: Hardware
    ) -> Self:
        allocation = refusal = None
        try:
            if machine:
                site, threads = settings.site, work.train.threads
                allocation = allocate_training(machine, site, work.parallel, threads)
        except UserError as error:
            refusal = str(error)
        return cls(settings, hardware.running(work), hardware, allocation, refusal)

    @cached_property
    def memory(self) -> RankMemory:
        return rank_memory(self.work)

    @cached_property
    def step(self) -> StepTime:
        return step_time(self.work, self.hardware)

    @property
    def steps(self) -> int:
        return self.work.train.total_steps(self.work.architecture.context)

    @property
    def tokens(self) -> int:
        return self.steps * self.work.train.global_batch * self.work.architecture.context

    @property
    def seconds(self) -> float:
        return self.seconds_for(self.steps)

    def seconds_for(self, steps: int) -> float:
        """Of the steps and held-out losses. A held-out batch only goes forward."""
        train = self.work.train
        rounds = math.ceil(steps / train.eval_every) if train.eval_every else 0
        held_out = rounds * train.eval_batches * len(self.settings.sources)
        return (steps + held_out / 3) * self.step.total

    @property
    def nodes(self) -> int:
        return self.allocation.nodes if self.allocation else self.hardware.nodes(self.work)

    @property
    def node_bytes(self) -> int:
        return self.memory.total * self.hardware.ranks_per_node(self.work)

    @property
    def disk(self) -> dict[str, int]:
        model = self.work.architecture
        stated = (source.max_bytes or source.expected_bytes for source in self.settings.sources)
        train, matrices = self.work.train, self.work.orthogonalised
        muon = model.layers * sum(each.rows * each.columns for each in matrices)
        # One is written before the oldest goes, and `wsd` keeps its last stable step.
        checkpoints = train.keep_checkpoints + 1 + (train.schedule == "wsd")
        return {
            "checkpoints": (12 * model.parameters - 4 * muon) * checkpoints,
            "model": 4 * model.parameters,
            "shards": self.tokens * (2 if model.vocab_size < 65_500 else 4),
            "text": sum(filter(None, stated)),
        }

    @property
    def problems(self) -> list[str]:
        """What would stop the job."""
        found = [self.refusal] if self.refusal else []
        hardware = self.hardware
        if self.node_bytes > hardware.memory_bytes and self.work.train.device == "cpu":
            remedy = (
                "Lower train.micro_batch, set parallel.recompute, or plan with --machine fugaku."
                if hardware.alone
                else "`fugaku-llm plan CONFIG --nodes N` lists layouts that fit."
            )
            found.append(
                f"A node would need {self.node_bytes / GIB:,.1f} GiB, and on {hardware.name} it "
                f"has {hardware.memory_bytes / GIB:,.1f} GiB. {remedy}"
            )
        return found
