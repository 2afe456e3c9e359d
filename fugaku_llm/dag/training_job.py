"""The job of pretraining or tuning. In a sweep, a run that diverges has ended, and not failed."""

import sys
from pathlib import Path

from fugaku_llm.dag.plan import Plan
from fugaku_llm.dag.results import refresh_results
from fugaku_llm.dag.sweep import ending_of
from fugaku_llm.errors import UserError
from fugaku_llm.progress import log
from fugaku_llm.store import write_json
from fugaku_llm.train.run import run_training
from fugaku_llm.train.tasks.base import Task


def train(plan: Plan, task: Task) -> None:
    swept = Path(sys.argv[2]) == (ending := ending_of(task.artifact))
    task.folder.path.mkdir(exist_ok=True)
    task.folder.write_divergence(None)
    refresh_results(plan)
    try:
        run_training(task)
    except UserError:
        if not (swept and (found := task.folder.divergence())):
            raise
        log.warning("%s has diverged, and the sweep goes on. %s", plan.settings.name, found["how"])
    if swept:
        write_json(ending, {})
