"""Real training over each transport."""

import json
import re
import shutil
from functools import partial

import numpy as np
import pytest
import torch

from fugaku_llm.config.parallel import ParallelSettings
from fugaku_llm.config.train import TrainSettings
from fugaku_llm.train.verify import verify_layout
from tests.collectives.launch import use_mpiexec
from tests.train.runs import Run
from tests.train.test_resume import finish_and_forget, terminate_at

NAMES = {"gloo": "Gloo", "shm": "shared memory", "mpi": "MPI", "utofu": "uTofu (6 interfaces)"}
SCHEDULES = ["1f1b", "interleaved", "zero_bubble"]


def placed(transport, monkeypatch):
    launcher = use_mpiexec(monkeypatch) if transport in ("mpi", "utofu") else "local"
    return {"transport": transport, "launcher": launcher}


@pytest.mark.full
@pytest.mark.parametrize("transport", NAMES)
@pytest.mark.parametrize("schedule", SCHEDULES)
def test_eight_ranks_match_one_process(schedule, transport, workdir, monkeypatch, utofu):
    layout = {"tensor": 2, "pipeline": 2, "data": 2, "shape": "2x2x2", "schedule": schedule}
    parallel = ParallelSettings(**layout, **placed(transport, monkeypatch))
    result = verify_layout(TrainSettings(), parallel, dropout=0.1)
    print(result)
    assert f"over {NAMES[transport]}, 2x2x2 torus from the declared shape" in result["collectives"]
    assert max(result["loss_error"], result["grad_norm_error"]) <= 1e-4


@pytest.mark.full
@pytest.mark.parametrize("transport", NAMES)
@pytest.mark.parametrize("schedule", SCHEDULES)
def test_a_resumed_run_has_the_same_bits(schedule, transport, workdir, monkeypatch, utofu):
    parallel = {"pipeline": 2, "data": 2, "schedule": schedule} | placed(transport, monkeypatch)
    run = Run.of(parallel=parallel, model={"layers": 3}, train={"keep_checkpoints": 9}).train()
    curve, weights = run.curve(), run.weights()
    shutil.copytree(run.folder.checkpoint(4), "saved")
    shutil.rmtree(run.folder.path)
    shutil.copytree("saved", run.folder.checkpoint(4))
    assert "Resuming from step 4." in run.train().log()
    assert run.curve() == curve and torch.equal(run.weights(), weights)


@pytest.mark.full
def test_on_utofu_auto_races_mpi_once_and_gives_gloos_losses(workdir, monkeypatch, utofu):
    layout = {"tensor": 2, "data": 2}
    expected, _ = finish_and_forget(Run.of(parallel=layout | {"transport": "gloo"}))
    run = Run.of(parallel=layout | {"launcher": use_mpiexec(monkeypatch)})
    assert run.train_meddling(partial(terminate_at, 6)) == 6
    path = run.folder.path / "collectives.json"
    (verdict,) = json.loads(path.read_text())["left_to_mpi"].values()
    run.train()
    np.testing.assert_allclose(np.array(run.curve(), float), np.array(expected, float), rtol=1e-5)
    log = run.log()
    assert "over uTofu" in log and log.count("Left to MPI's own collectives") == 2
    races = re.findall(r"The (.*) takes us (.*) ms, and MPI (.*) ms", log)
    assert len(verdict) == len(races) == 8
    for name, ours, library in races:
        assert verdict[name] == (float(library) < float(ours)) or ours == library
