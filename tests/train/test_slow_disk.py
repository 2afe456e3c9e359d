"""No step waits for the file system."""

import threading
from dataclasses import dataclass
from pathlib import Path

import pytest

from fugaku_llm.train.launch.supervisor import launch
from fugaku_llm.train.run import prepare_run, train_on_rank
from tests.train.runs import Run

pytestmark = pytest.mark.usefixtures("workdir")


@dataclass(frozen=True)
class Watched:
    """Notes who reads samples. Deleting the first checkpoint takes until the next step begins."""

    task: object

    def __call__(self, rank):
        from fugaku_llm.shards.shard import Shard
        from fugaku_llm.train.checkpoints import manager
        from fugaku_llm.train.rank_sync import to_rank_zero
        from fugaku_llm.train.trainer import Trainer

        read, step, remove = Shard.read, Trainer.step, manager.remove
        readers, deletions, went_on = set(), [], threading.Event()

        def noted(*arguments):
            readers.add(threading.current_thread().name.partition("_")[0])
            return read(*arguments)

        def stepping(trainer, samples):
            if trainer.steps_done == 8:
                went_on.set()
            return step(trainer, samples)

        def slow(path):
            deletions.append(went_on.wait(30))
            remove(path)

        Shard.read, Trainer.step, manager.remove = noted, stepping, slow
        Shard.check = None
        train_on_rank(self.task, None, rank)
        return to_rank_zero(sorted(readers)), deletions[:1]


def test_threads_read_on_one_tensor_rank_and_delete_old_checkpoints():
    run = Run.of(parallel={"tensor": 2}, train={"keep_checkpoints": 1})
    prepare_run(run.task)
    readers, went_on = launch(Watched(run.task), run.settings.train, run.settings.parallel)
    assert readers == [["read-ahead"], []] and went_on == [True]
    assert [path.name for path in Path(run.train().folder.path, "checkpoints").iterdir()] == [
        "step-00000012"
    ]
