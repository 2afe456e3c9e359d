"""What real ranks open, create, list, receive and hold, as the copies of the model grow."""

import os
import re
import sys
from collections import Counter, defaultdict
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path

import pytest

from fugaku_llm.config.parallel import ParallelSettings
from fugaku_llm.store import Artifact
from fugaku_llm.train import crowds
from fugaku_llm.train.export import export_model
from fugaku_llm.train.launch.supervisor import launch
from fugaku_llm.train.run import prepare_run, train_on_rank
from tests.cluster.site import build_shim
from tests.collectives.launch import use_mpiexec
from tests.train.runs import Run

pytestmark = [pytest.mark.full, pytest.mark.xdist_group("audit")]
COPIES = (2, 4, 8)


@dataclass(frozen=True)
class Counting:
    """Training, with a note of each object that a rank receives once its steps have begun."""

    task: object

    def __call__(self, rank):
        import torch.distributed.distributed_c10d as c10d

        from fugaku_llm.train.loop import Loop

        note, unpickle, run = sys.modules["sitecustomize"].note, c10d._tensor_to_object, Loop.run

        def counted(tensor, size, group):
            note("receive", int(size))
            return unpickle(tensor, size, group)

        def counting(loop):
            c10d._tensor_to_object = counted
            return run(loop)

        Loop.run = counting
        return train_on_rank(self.task, None, rank)


class Record:
    def __init__(self, run, root):
        self.run, self.users, self.received = run, defaultdict(set), Counter()
        for line in (root.parent / "record").read_text().splitlines():
            rank, _, kind, what = line.split("\t")
            if kind == "receive":
                self.received[int(rank)] += int(what)
            elif kind == "child":
                self.users[kind, what].add(rank)
            # A bare name is relative to some open folder, as rmtree's are.
            elif rank != "-" and "/" in what and (path := root / what).is_relative_to(root):
                writes = kind in ("create", "mkdir")
                self.users[("write", path.parent) if writes else (kind, path)].add(rank)
        (root.parent / "record").unlink()
        self.losses, self.memory = run.column("loss"), run.column("peak_memory_bytes")[-1]

    def crowds(self, kind):
        """How many ranks use each path that has several, by its name without numbers."""
        found = Counter()
        for (how, path), ranks in self.users.items():
            # That file is MPICH's.
            if how == kind and len(ranks) > 1 and path.name != "ucx.conf":
                name = re.sub(r"\d", "", path.name)
                found[name] = max(found[name], len(ranks))
        return found


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    """Runs that start from exported weights, save twice and delete a checkpoint."""
    root, found = tmp_path_factory.mktemp("ranks"), {}
    with chdir(root), pytest.MonkeyPatch.context() as patch:
        base = Artifact.of("model", 1)
        export_model(Run.of(train={"steps": 1}).train().task, base)
        (home := root / "home/.config/fugaku-llm").mkdir(parents=True)
        (home / "blocks-other-0.json").write_text("{}")
        launcher = use_mpiexec(patch)
        patch.setenv("PYTHONPATH", str(Path(__file__).with_name("hook")), prepend=os.pathsep)
        patch.setenv("HOME", str(root / "home"))
        patch.setenv("LD_PRELOAD", build_shim(tmp_path_factory.getbasetemp()))
        patch.setenv("SHIM_RECORD", str(root.parent / "record"))
        for data in COPIES:
            train = {"steps": 4, "save_every": 2, "keep_checkpoints": 1, "eval_every": 4}
            parallel = {"data": data, "launcher": launcher, "transport": "mpi"}
            run = Run.of(model={"init_from": str(base.path)}, train=train, parallel=parallel)
            prepare_run(run.task)
            launch(Counting(run.task), run.settings.train, run.settings.parallel)
            found[data] = Record(run, root)
            run.folder.path.rename(f"trained-{data}")
    return found


def test_no_files_readers_grow(records, monkeypatch):
    monkeypatch.setattr(crowds, "MOST_READERS", 2)
    for data, record in records.items():
        planned = crowds.sample_readers(ParallelSettings(data=data))
        # A checkpoint's subfolder is synced by those who write in it.
        shared = ("train-.bin", "valid-.bin", "model.safetensors", "ranks-")
        assert record.crowds("open") == dict.fromkeys(shared, planned)
        opened = {path.name for kind, path in record.users if kind == "open"}
        assert {
            "model.safetensors",
            "blocks-other-0.json",
            "manifest.json",
            "work.pickle",
        } <= opened


def test_no_folders_writers_or_listers_grow(records):
    for record in records.values():
        assert record.crowds("write") == {"ranks-": 2}
        # Whoever reads the weights looks for their files.
        assert {name[:6]: count for name, count in record.crowds("list").items()} == {"start-": 2}


def test_a_save_sends_most_ranks_nothing_that_grows(records):
    last = {data: record.received[data - 1] for data, record in records.items()}
    assert len(set(last.values())) == 1 and records[8].received[0] > 10 * last[8]


def test_a_ranks_memory_does_not_grow(records):
    assert records[8].memory < 1.1 * records[2].memory


def test_no_child_process_starts_after_mpi(records):
    assert [what for kind, what in records[8].users if kind == "child"] == []


def test_ranks_that_are_read_for_learn_the_same(records):
    for record in records.values():
        assert record.losses == pytest.approx(records[2].losses, rel=1e-5)
