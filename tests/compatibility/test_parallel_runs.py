"""Stored runs with several ranks and optional parts. Add a fixture; never remake an old one."""

import json
from pathlib import Path

import pytest

from fugaku_llm.train.metrics import read_metrics
from tests.compatibility.store_parallel_runs import PAUSED, metrics_of
from tests.compatibility.test_stored_runs import results_of, unpacked

ONE_RANK = {"parallel": {"tensor": 1, "pipeline": 1, "data": 1, "zero": 1}}


@pytest.fixture(
    params=sorted(Path(__file__).parent.glob("parallel-*.tar.xz")), ids=lambda p: p.name
)
def stored(request, tmp_path):
    return unpacked(request.param, tmp_path)


def test_a_finished_run_with_every_part_reruns_no_job_and_compares(stored):
    before = results_of(stored.folder / "results/finished")
    assert {Path("instruct/model.gguf"), Path("evaluation/all_scores.csv")} <= before.keys()
    stored.cli("prune", "--delete")
    assert stored.jobs_of_run("finished.json") == {"all": 1}
    assert results_of(stored.folder / "results/finished") == before
    assert all(path.exists() for path in before.values())
    assert not (stored.folder / "store/damaged").exists()
    assert "blimp" in stored.cli("compare", "base", "finished")


@pytest.mark.parametrize(
    ("name", "moved"),
    [
        pytest.param(name, moved, marks=[] if name == "eight-ranks" else pytest.mark.full)
        for name in PAUSED
        for moved in (False, True)
    ],
)
def test_a_paused_run_ends_with_the_losses_of_its_release(stored, name, moved):
    metrics = stored.folder / metrics_of(name)
    done, expected = read_metrics(metrics), read_metrics(stored.folder / f"expected-{name}.jsonl")
    assert 0 < len(done) < len(expected)
    layout = {"instruct": ONE_RANK} if name == "tuning" else ONE_RANK
    (stored.folder / "layout.json").write_text(json.dumps(layout if moved else {}))
    jobs = stored.jobs_of_run(f"{name}.json", "layout.json", "train")
    assert jobs == {"tune_model" if name == "tuning" else "pretrain": 1, "train": 1}
    rows = read_metrics(metrics)
    assert rows[: len(done)] == done
    # fp16 keeps eleven bits, which another layout or processor rounds differently.
    tolerance = 2e-3 if name == "fp16" else 1e-4
    for column in ("loss", "loss_scale"):
        wanted = pytest.approx([row[column] for row in expected], tolerance)
        assert [row[column] for row in rows] == wanted
