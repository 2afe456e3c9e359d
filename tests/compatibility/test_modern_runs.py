"""Stored runs with a Llama, Muon and a sweep. Add a fixture; never remake an old one."""

from pathlib import Path

import pytest

from tests.compatibility.test_stored_runs import assert_resumes, results_of, unpacked

RELEASES = sorted(Path(__file__).parent.glob("modern-*.tar.xz"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.name.removesuffix(".tar.xz"))
def stored(request, tmp_path):
    return unpacked(request.param, tmp_path)


def test_a_finished_sweep_reruns_no_job_and_its_runs_compare(stored):
    before = results_of(stored.folder / "results")
    assert {Path("sweep/sweep.csv"), Path("sweep_lr-0.02/model/config.json")} <= before.keys()
    stored.cli("prune", "--delete")
    assert stored.jobs_of_run("sweep.json") == {"all": 1}
    assert results_of(stored.folder / "results") == before
    assert all(path.exists() for path in before.values())
    assert "train.lr" in stored.cli("compare", "sweep_lr-0.01", "sweep_lr-0.02", "--no-scoring")


def test_a_paused_run_ends_with_the_losses_of_its_release(stored):
    assert_resumes(stored)
