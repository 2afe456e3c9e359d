"""What the job runs on its first node. Each trial has a launch of its own, so that one's failure
hides no other, and the answers so far are on the disk should the job be cut off."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fugaku_llm.config.parallel import ParallelSettings
from fugaku_llm.config.train import TrainSettings
from fugaku_llm.errors import UserError
from fugaku_llm.progress import start_logging
from fugaku_llm.store import read_json, write_json
from fugaku_llm.train.folder import RunFolder
from fugaku_llm.train.launch.exchange import Rank
from fugaku_llm.train.launch.supervisor import launch
from fugaku_llm.train.verify import Trial

ORDER, ANSWERS = "order.json", "answers.json"
_STEPS, _DROPOUT = 2, 0.1


def layout_of(ranks: int) -> dict[str, int]:
    """As many kinds of parallelism as the ranks allow."""
    pipeline = 2 if ranks % 2 == 0 and ranks > 2 else 1
    tensor = 2 if ranks % 4 == 0 and ranks > 4 else 1
    return {"tensor": tensor, "pipeline": pipeline, "data": ranks // pipeline // tensor}


def _node(rank: Rank) -> dict[str, Any]:
    from fugaku_llm.diagnostics.smoke.node import try_node

    return try_node(rank)


def _network(rank: Rank) -> dict[str, Any]:
    from fugaku_llm.diagnostics.smoke.network import try_network

    return try_network(rank)


@dataclass(frozen=True)
class _PastCheckpoint:
    """The losses after a checkpoint: its first launch writes it, and its second resumes."""

    trial: Trial
    folder: RunFolder

    def __call__(self, rank: Rank) -> list[float]:
        from fugaku_llm.model.weights import RandomWeights
        from fugaku_llm.train.checkpoints.manager import CheckpointManager
        from fugaku_llm.train.trainer import Trainer

        trial = self.trial
        trainer = Trainer(trial.architecture, trial.train, trial.parallel, trial.dropout)
        checkpoints = CheckpointManager(trainer, self.folder, "smoke", "smoke", keep=1)
        if not checkpoints.resume():
            trainer.load(RandomWeights(trial.architecture, seed=0, std=0.05))
            for _ in range(_STEPS):
                trainer.step(trial.sample)
            checkpoints.save()
        return [trainer.step(trial.sample).loss for _ in range(_STEPS)]


def run_trials(folder: Path) -> None:
    order, answers = read_json(folder / ORDER), dict[str, Any]()
    train = TrainSettings(threads=min(order["threads"], len(os.sched_getaffinity(0))))
    placed = {"launcher": order["launcher"], "timeout_minutes": 3}
    parallel = ParallelSettings(**layout_of(order["nodes"]), **placed)

    def on_nodes(work: Callable[[Rank], Any], layout: ParallelSettings = parallel) -> Any:
        return launch(work, train, layout, interface=order["interface"])

    def attempt(name: str, action: Callable[[], Any]) -> None:
        try:
            answers[name] = {"found": action()}
        except UserError as error:
            answers[name] = {"problem": str(error)}
        write_json(folder / ANSWERS, answers)

    attempt("node", lambda: on_nodes(_node, ParallelSettings(data=1, transport="gloo", **placed)))
    if parallel.ranks > 1:
        attempt("network", lambda: on_nodes(_network))
    # Threads that share a core with other ranks' would mostly wait for each other.
    if answers.get("network", {}).get("found", {}).get("crowded"):
        train = TrainSettings(threads=1)
    trial, run = Trial.of(train, parallel, _DROPOUT), RunFolder(folder)
    attempt("training", lambda: on_nodes(trial))
    if len(answers["node"].get("found", {}).get("kernels", ())) > 1:
        attempt("16 bits", lambda: on_nodes(replace(trial, narrow=True)))
    run.metrics.touch()
    attempt("checkpoint", lambda: [on_nodes(_PastCheckpoint(trial, run)) for _ in range(2)])


def main() -> None:
    start_logging()
    run_trials(Path(sys.argv[1]))
