import os
import shlex

import pytest

from fugaku_llm.config.parallel import ParallelSettings
from fugaku_llm.config.train import TrainSettings
from fugaku_llm.train.verify import verify_layout
from tests.collectives.launch import REPOSITORY, find_tool


@pytest.mark.full
def test_eight_rank_3d_training_under_mpiexec_matches_one_process(workdir, monkeypatch):
    pytest.importorskip("mpi4py")
    monkeypatch.setenv("PYTHONPATH", str(REPOSITORY), prepend=os.pathsep)
    launcher = shlex.quote(find_tool("mpiexec")) + " -n {ranks}"
    parallel = ParallelSettings(tensor=2, pipeline=2, data=2, launcher=launcher, shape="2x2x2")
    result = verify_layout(TrainSettings(), parallel, dropout=0.0)
    print(result)
    assert result["collectives"] == "tofu collectives over MPI, 2x2x2 torus from the declared shape"
    assert max(result["loss_error"], result["grad_norm_error"]) <= 1e-4
