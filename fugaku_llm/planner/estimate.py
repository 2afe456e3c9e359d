"""A whole run on one machine: the planner's figures, joined with the queue table's."""

import math
import shutil
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from fugaku_llm.cluster.allocation import Allocation, allocate_training
from fugaku_llm.cluster.machine import GIB, Machine, load_machine
from fugaku_llm.cluster.slurm_plugin import fitted_to_partition
from fugaku_llm.config.run import Settings
from fugaku_llm.errors import UserError
from fugaku_llm.planner.audit import Demand, audit, explain, refusals
from fugaku_llm.planner.disk import disk_use, quota_warning
from fugaku_llm.planner.hardware import Hardware
from fugaku_llm.planner.memory import RankMemory, rank_memory
from fugaku_llm.planner.step import StepTime, step_time
from fugaku_llm.planner.text_size import TextSize
from fugaku_llm.planner.workload import Workload
from fugaku_llm.train.starting_point import resolve_starting_point

LOCAL = "local"
MACHINE_HELP = (
    f"{LOCAL}, a profile such as fugaku, or a queue table's file "
    "(default: follows from `site` and parallel.launcher)"
)


def _machine_for(settings: Settings, cluster: bool) -> tuple[str | None, str]:
    site, launcher = settings.site, settings.parallel.launcher
    if site.machine:
        return site.machine, "site.machine names it"
    if site.volumes or site.python or site.environment or site.pjsub_options:
        return "fugaku", "`site` has keys that only PJM needs"
    # Fugaku's login nodes have both.
    if (site.group or site.queue or site.hours) and not settings.parallel.shape:
        for command, name in (("pjsub", "fugaku"), ("sbatch", "slurm")):
            if shutil.which(command):
                return name, f"{command} is on the PATH"
    if launcher.startswith("srun") or site.cores or site.memory_gib:
        return "slurm", "the config names srun or a node's size"
    if cluster or site.group or launcher not in ("local", "torchrun"):
        return "fugaku", "the run needs a cluster, and nothing says which"
    return None, "the config names no cluster"


def choose_machine(settings: Settings, name: str | None, cluster: bool = False) -> Machine | None:
    """The queue table that a config is meant for. None stands for this machine."""
    site = settings.site
    if (name := name or _machine_for(settings, cluster)[0]) in (None, LOCAL):
        return None
    machine = load_machine(site.model_copy(update={"machine": name}))
    return fitted_to_partition(machine, site) if machine.scheduler == "slurm" else machine


def why_that_machine(settings: Settings, name: str | None, cluster: bool = False) -> str:
    return "--machine names it" if name else _machine_for(settings, cluster)[1]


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
    machine: Machine | None

    @classmethod
    def of(
        cls, settings: Settings, work: Workload, machine: Machine | None, hardware: Hardware
    ) -> Self:
        allocation = refusal = None
        try:
            if machine:
                allocation = allocate_training(machine, settings.site, work.parallel, work.train)
        except UserError as error:
            refusal = str(error)
        return cls(settings, hardware.running(work), hardware, allocation, refusal, machine)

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

    @cached_property
    def text_sizes(self) -> list[TextSize]:
        return [TextSize.of(source, self.settings) for source in self.settings.sources]

    @cached_property
    def disk(self) -> dict[str, int]:
        return disk_use(self.settings, self.work, self.text_sizes)

    @cached_property
    def demands(self) -> list[Demand]:
        """On those of the site's rules that its table states."""
        if not (self.machine and self.allocation):
            return []
        settings = self.settings.model_copy(update={"parallel": self.work.parallel})
        found = audit(settings, self.machine, self.allocation, self.text_sizes)
        return [demand for demand in found if demand.limit]

    @property
    def warnings(self) -> list[str]:
        """About quotas."""
        if not (machine := self.machine):
            return []
        files = [explain(d, machine) for d in self.demands if d.broken and d.is_quota]
        return [*filter(None, [quota_warning(self.disk, machine)]), *files]

    @property
    def problems(self) -> list[str]:
        """What would stop the job."""
        return self.misfits + (refusals(self.demands, self.machine) if self.machine else [])

    @property
    def misfits(self) -> list[str]:
        """Why no queue or node holds it."""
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
