"""From a profile's table of places and a plan to each rule's resources and launcher."""

import math
import shlex
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from fugaku_llm.cluster.allocation import Allocation, allocate, allocate_training
from fugaku_llm.cluster.machine import GIB, load_machine
from fugaku_llm.cluster.places import load_places
from fugaku_llm.cluster.script import check_site
from fugaku_llm.cluster.slurm_plugin import fitted_to_partition, with_margin
from fugaku_llm.cluster.task import PYTHON_VARIABLE
from fugaku_llm.collectives.discovery import VCOORDFILE_VARIABLE
from fugaku_llm.collectives.torus import format_shape
from fugaku_llm.config.run import Settings
from fugaku_llm.dag.job import REQUEUE_VARIABLE
from fugaku_llm.dag.plan import Plan
from fugaku_llm.errors import UserError
from fugaku_llm.evaluate.plan import ScoredModel, generation_bytes
from fugaku_llm.evaluate.references import weight_bytes
from fugaku_llm.planner.audit import audit, refusals
from fugaku_llm.planner.memory import (
    evaluation_memory,
    export_memory,
    rank_memory,
    reference_memory,
)
from fugaku_llm.planner.search_memory import SearchMemory
from fugaku_llm.planner.text_size import TextSize
from fugaku_llm.planner.workload import Workload
from fugaku_llm.progress import log
from fugaku_llm.store import STORE
from fugaku_llm.train.launch.command import LAUNCHER_VARIABLE, PACKED_SRUN

# Measured: 410 MB for a sample of 8 MB.
_TRAINER_BYTES_PER_SAMPLED_BYTE = 50
_MEMORY, _QUEUE = ("mem_mb", "mem_mb_per_cpu"), ("pjm_queue", "slurm_partition", "runtime")
_GENERATING = ("run_benchmarks", "answer_mt_bench")


def _megabytes(size: float) -> int:
    return math.ceil(size / 1e6)


class Placement:
    def __init__(self, profile: str, plan: Plan, *, main: bool = True) -> None:
        """Only the `main` Snakemake asks the scheduler and the store: a job has its place."""
        self._main = main
        self._plan, self._site = plan, plan.settings.site
        self.machine = load_machine(self._site, profile)
        if self.machine.scheduler == "slurm" and main:
            self.machine = fitted_to_partition(self.machine, self._site)
        self.places = load_places(profile)
        self._search_memory = SearchMemory(plan.corpus)
        self._runs = {
            node.rule: (node.run.settings, node.artifact.path / "checkpoints")
            for node in plan.nodes()
            if node.run
        }

    def warn_of_missing_settings(self) -> None:
        try:
            check_site(self.machine, self._site)
        except UserError as error:
            log.warning("A real run needs more settings.\n%s", error)

    def resources(
        self, rule: str, threads: int, output_of: Callable[[Any], str]
    ) -> tuple[dict[str, Any], int]:
        """A queued rule's resources and threads. Refuses a job that would not fit."""
        resources, threads = self._needs(rule, threads)
        if self.machine.scheduler == "pjm":
            resources["pjm_direct"] = 1
            if self.places[rule].resumes:
                resources["pjm_progress"] = lambda keys: f"{Path(output_of(keys)).parent}/.journal"
        else:
            resources["slurm_account"] = self._site.group
        # A model's size is known only once it is downloaded, and the keys' once written.
        late: tuple[str, ...] = (
            _MEMORY if self._awaits_download() or rule == "find_duplicates" else ()
        )
        late = (*_MEMORY, *_QUEUE) if self._references(rule) else late
        resources |= {
            key: lambda wildcards, key=key: self._needs(rule, threads)[0][key]
            for key in late
            if resources.get(key) is not None
        }
        return {key: value for key, value in resources.items() if value is not None}, threads

    def is_dispatched(self, rule: str) -> bool:
        """Whether our executor runs its command, with the interpreter of the node that it gets."""
        place = self.places.get(rule)
        return self.machine.scheduler == "pjm" and place is not None and place.place != "login"

    def prelude(self, rule: str) -> str:
        """Shell lines that come before a rule's command."""
        if rule not in self.places or self.places[rule].place == "login":
            return ""
        on_slurm, setup = self.machine.scheduler == "slurm", ""
        if on_slurm and self._site.setup:
            # `module` and `conda activate` read variables that are not set.
            setup = "\n".join(["set +u", *self._site.setup, "set -u", ""])
        if self.places[rule].place != "training":
            return setup
        settings, checkpoints = self._run(rule)
        parallel = settings.parallel
        if on_slurm:
            ours = parallel.launcher == "local" and parallel.ranks > 1
            launcher = f" {LAUNCHER_VARIABLE}={shlex.quote(PACKED_SRUN)}" if ours else ""
            launcher = launcher.format(ranks=parallel.ranks, threads=settings.train.threads)
            return f"{setup}export {REQUEUE_VARIABLE}={checkpoints}{launcher}\n"
        if parallel.launcher not in ("local", "mpiexec"):
            return ""
        allocation = self._allocation(settings)
        # A new name for each job: LLIO may show other nodes a replaced file's old content.
        folder = f"{STORE}/logs/ranks/$PJM_JOBID"
        options, lines = f"-std-proc {folder}/%/1000r/log", [f"mkdir -p {folder}"]
        # Started in a checkout, `python -m` would import that instead of the staged environment.
        lines.append("export PYTHONSAFEPATH=1")
        if allocation.shape:
            rankmap = (
                f'"${PYTHON_VARIABLE}" -m fugaku_llm rankmap "${VCOORDFILE_VARIABLE}" '
                f"--tensor {parallel.tensor} --pipeline {parallel.pipeline} "
                f"--data {parallel.data} --per-node {allocation.ranks_per_node}"
            )
            lines += [
                f"export {VCOORDFILE_VARIABLE}={folder}/map.txt",
                "# Ask the job how it is wired. Failing that, go by its shape.",
                f"mpiexec {options} {rankmap} --survey ||\n    {rankmap}",
            ]
            options += f" --vcoordfile ${VCOORDFILE_VARIABLE}"
        prefix = shlex.quote(f" {shlex.join(self.machine.rank_prefix)}")
        lines.append(f'export {LAUNCHER_VARIABLE}="mpiexec -n {parallel.ranks} {options}"{prefix}')
        return "\n".join([*lines, ""])

    def _needs(self, rule: str, threads: int) -> tuple[dict[str, Any], int]:
        training = self.places[rule].place == "training"
        return self._training(rule) if training else self._task(rule, threads)

    def _run(self, rule: str) -> tuple[Settings, Path]:
        """A training rule's settings, and its folder of checkpoints."""
        return self._runs.get(rule) or self._runs["pretrain"]

    def _references(self, rule: str) -> list[ScoredModel]:
        scores = self._plan.scores if rule == "run_benchmarks" else None
        return list(scores.references.values()) if scores else []

    def _awaits_download(self) -> bool:
        start, tokenizer = self._plan.train.start, self._plan.tokens.download
        return (
            not start.known_architecture() if start else bool(tokenizer and not tokenizer.finished)
        )

    def _workload(self, settings: Settings) -> Workload | None:
        if self._awaits_download():
            return None
        start = self._plan.train.start
        return Workload.of(settings, start.known_architecture() if start else None)

    def _allocation(self, settings: Settings) -> Allocation:
        return allocate_training(self.machine, self._site, settings.parallel, settings.train)

    def _check_training(self, rule: str, settings: Settings, job: Allocation, each: int) -> None:
        node = self.machine.compute
        if each * job.ranks_per_node > node.memory_bytes and settings.train.device == "cpu":
            raise UserError(
                f"{rule} does not fit: a node of {self.machine.name} has {node.memory_gib:g} GiB "
                f"(site.memory_gib), and would hold {job.ranks_per_node} rank(s) of "
                f"{each / GIB:.1f} GiB. Raise train.threads for fewer ranks on a node, or divide "
                "the model further: `fugaku-llm plan CONFIG --nodes N` lists layouts that fit."
            )
        sizes = [TextSize.assumed(source, settings) for source in settings.sources]
        if broken := refusals(audit(settings, self.machine, job, sizes), self.machine):
            raise UserError("\n".join(broken))

    def _training(self, rule: str) -> tuple[dict[str, Any], int]:
        settings, checkpoints = self._run(rule)
        allocation, work = self._allocation(settings), self._workload(settings)
        node, threads, ranks = self.machine.compute, settings.train.threads, settings.parallel.ranks
        each = rank_memory(work).total if work else GIB
        if self._main:
            self._check_training(rule, settings, allocation, each)
        resources: dict[str, Any] = {"runtime": max(1, allocation.seconds // 60)}
        if self.machine.scheduler == "pjm":
            if 2 * ranks * threads <= (charged := allocation.nodes * node.cores):
                log.warning(
                    "%s uses %d of the %d cores that it is charged for. Raise train.threads.",
                    *(rule, ranks * threads, charged),
                )
            return resources | {
                "nodes": allocation.nodes,
                "tasks_per_node": allocation.ranks_per_node,
                "mem_mb": each * allocation.ranks_per_node // 10**6,
                "pjm_queue": allocation.queue.name,
                "pjm_shape": allocation.shape and format_shape(allocation.shape),
                "pjm_progress": str(checkpoints),
            }, threads
        per_node, gpus = allocation.ranks_per_node, settings.train.device == "cuda"
        return resources | {
            "slurm_partition": allocation.queue.name,
            "nodes": allocation.nodes,
            "gres": f"gpu:{per_node}" if gpus else None,
            # Otherwise the plugin would give each GPU all the tasks.
            "tasks_per_gpu": 0 if gpus else None,
            # The plugin then leaves srun to us. It refuses that for a single task.
            "mpi": "srun" if ranks > 1 else None,
            "tasks_per_node" if per_node > 1 else "tasks": per_node if per_node > 1 else ranks,
            "mem_mb_per_cpu": _megabytes(with_margin(each) / threads),
        }, threads

    def _memory(self, rule: str) -> int:
        needed, settings, place = 0, self._plan.settings, self.places[rule]
        tokenizer = settings.tokenizer
        if rule == "find_duplicates" and self._main:
            needed = self._search_memory()
        elif place.holds == "sample" and (tokenizer.extend or not tokenizer.path):
            trained = sum((tokenizer.per_language or {}).values()) or tokenizer.vocab_size
            pieces = tokenizer.extend or trained
            needed = _TRAINER_BYTES_PER_SAMPLED_BYTE * (tokenizer.sample_bytes or 500 * pieces)
        elif place.holds in ("export", "model") and (work := self._workload(settings)):
            model = export_memory if place.holds == "export" else evaluation_memory
            needed = model(work.architecture)
            needed += generation_bytes(4 * work.architecture.parameters) * (rule in _GENERATING)
        for weights in map(weight_bytes, self._references(rule)):
            needed = max(needed, reference_memory(weights) + generation_bytes(weights))
        return max(needed, int(place.gib * GIB))

    def _task(self, rule: str, threads: int) -> tuple[dict[str, Any], int]:
        place, on_slurm = self.places[rule], self.machine.scheduler == "slurm"
        memory = self._memory(rule)
        if on_slurm:
            memory = int(with_margin(memory))
        try:
            allocation = allocate(self.machine, memory_bytes=memory)
        except UserError as error:
            raise UserError(f"{rule} has no place. {error}") from None
        # The first queue with the hours, or else the longest with the memory.
        queues = [queue.hours for queue in self.machine.queues]
        limit = min(place.hours or math.inf, (on_slurm and self._site.hours) or math.inf)
        for hours in sorted({min(limit, hours) for hours in queues}):
            with suppress(UserError):
                allocation = allocate(self.machine, memory_bytes=memory, hours=hours)
        resources = {
            "runtime": max(1, allocation.seconds // 60),
            "mem_mb": _megabytes(memory),
            "slurm_partition" if on_slurm else "pjm_queue": allocation.queue.name,
            "pjm_pack": 1 if place.place == "shared" and not on_slurm else None,
        }
        return resources, min(threads, self.machine.nodes[allocation.queue.node].cores)
