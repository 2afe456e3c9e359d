"""What each release stored must open and resume. Add a fixture; never remake an old one."""

import json
import tarfile
from pathlib import Path

import pytest

from fugaku_llm.train.metrics import read_metrics
from tests.workflow.project import Project

RELEASES = sorted(Path(__file__).parent.glob("[0-9]*.tar.xz"))
# Their results are new in a later release, or show its version.
MAY_RUN = {"all", "write_cards", "write_report"}


def unpacked(fixture, folder):
    with tarfile.open(fixture) as archive:
        archive.extractall(folder, filter="tar")
    return Project(folder / "runs")


@pytest.fixture(params=RELEASES, ids=lambda path: path.name.removesuffix(".tar.xz"))
def stored(request, tmp_path):
    return unpacked(request.param, tmp_path)


def results_of(folder):
    files = (path for path in folder.rglob("*") if path.is_file() or path.is_symlink())
    return {path.relative_to(folder): path.resolve() for path in files}


def test_a_finished_run_stays_finished_and_whole(stored):
    before = results_of(stored.folder / "results/finished")
    assert Path("evaluation/scores.csv") in before
    states = {
        run["name"]: run["state"] for run in json.loads(stored.cli("status", "--json"))["runs"]
    }
    assert states == {"finished": "finished", "paused": "paused"}
    stored.cli("prune", "--delete")
    assert stored.jobs_of_run("finished.json").keys() <= MAY_RUN
    after = results_of(stored.folder / "results/finished")
    assert before.keys() <= after.keys() and all(path.exists() for path in after.values())
    moved = {path.name for path in before if before[path] != after[path]}
    assert moved <= {"report.html", "README.md"}
    assert not (stored.folder / "store/damaged").exists()


def test_a_paused_run_ends_with_the_losses_of_its_release(stored):
    assert_resumes(stored)


def assert_resumes(stored):
    metrics = stored.folder / "results/paused/train/metrics.jsonl"
    done, expected = read_metrics(metrics), read_metrics(stored.folder / "expected.jsonl")
    assert 0 < len(done) < len(expected)
    assert stored.jobs_of_run("paused.json", "train") == {"pretrain": 1, "train": 1}
    rows = read_metrics(metrics)
    # The first rows keep their times, so their steps were not taken again.
    assert rows[: len(done)] == done
    assert [row["loss"] for row in rows] == pytest.approx([row["loss"] for row in expected], 1e-4)
