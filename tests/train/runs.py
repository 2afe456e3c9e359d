"""Small training runs in the working directory, without Snakemake."""

import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass

import psutil
import torch

from fugaku_llm.config.load import load_settings, merge
from fugaku_llm.dag.stages.pretraining import plan_training
from fugaku_llm.model.weights import Region
from fugaku_llm.train.checkpoints.reader import open_verified
from fugaku_llm.train.launch.supervisor import launch
from fugaku_llm.train.metrics import read_metrics
from fugaku_llm.train.run import prepare_run, run_training, train_on_rank
from fugaku_llm.train.starting_point import (
    fetch_starting_point,
    pin_starting_point,
    resolve_starting_point,
)
from fugaku_llm.train.tasks.base import Task
from fugaku_llm.train.tasks.pretraining import Pretraining
from tests.shards.tiny import build_tiny

SMALL = {
    "model": {"layers": 2, "hidden": 24, "heads": 2, "context": 16, "dropout": 0.1},
    "train": {"steps": 12, "global_batch": 8, "save_every": 4, "eval_every": 4, "clip": 0.2},
    "parallel": {"data": 1},
}


@dataclass(frozen=True)
class Meddling:
    """A training task whose `before_step(trainer, rank)` runs ahead of every step."""

    task: Task
    before_step: object

    def __call__(self, rank):
        from fugaku_llm.train.trainer import Trainer

        step = Trainer.step

        def meddle(trainer, samples):
            self.before_step(trainer, rank.number)
            return step(trainer, samples)

        Trainer.step = meddle
        return train_on_rank(self.task, None, rank)


@dataclass(frozen=True)
class Run:
    task: Task

    @classmethod
    def of(cls, data=None, **overrides):
        settings = load_settings(overrides=merge(SMALL, overrides))
        data = data or build_tiny()
        if start := resolve_starting_point(settings):
            if not start.artifact.finished:
                fetch_starting_point(start, settings)
            pin_starting_point(start, settings)
        inputs = plan_training(settings, data.tokenizer, data.mixture, start)
        return cls(Pretraining(settings, inputs.artifact, inputs))

    @property
    def settings(self):
        return self.task.settings

    @property
    def folder(self):
        return self.task.folder

    def train(self):
        run_training(self.task)
        return self

    def train_meddling(self, before_step):
        prepare_run(self.task)
        work = Meddling(self.task, before_step)
        return launch(work, self.settings.train, self.settings.parallel)

    def column(self, name):
        return [row.get(name) for row in read_metrics(self.folder.metrics)]

    def curve(self):
        return [self.column(name) for name in ("step", "loss", "grad_norm", "lr", "heldout/en")]

    def weights(self):
        reader = open_verified(self.folder.checkpoint(self.folder.checkpoints()[-1]))
        matrices = self.folder.facts().architecture.matrices()
        regions = (Region(name, range(m.rows), range(m.columns)) for name, m in matrices.items())
        return torch.cat([reader.read(region).flatten() for region in regions])

    def log(self):
        return self.folder.log.read_text()


def local_ranks():
    """The children of this process's fork server."""
    alive = (p for p in psutil.Process().children() if p.status() != psutil.STATUS_ZOMBIE)
    servers = [p for p in alive if "forkserver" in " ".join(p.cmdline())]
    return [rank for server in servers for rank in server.children()]


@contextmanager
def once(condition, action):
    """Run `action` in the background as soon as `condition()` holds."""
    over = threading.Event()

    def wait():
        while not over.is_set():
            if condition():
                action()
                return
            time.sleep(0.0005)

    thread = threading.Thread(target=wait)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()
