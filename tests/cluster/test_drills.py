"""The default workflow's rules, with a very small model and corpus, on Fugaku's stand-in."""

import pytest

from fugaku_llm.cluster.storage import FILES_PER_PROCESS
from tests.cluster.driving import (
    TRAIN,
    ask_training_to_stop,
    newest_checkpoint,
    said,
    start_driver,
    while_driving,
)
from tests.workflow.project import Project

pytestmark = pytest.mark.full


def test_fugaku_through_time_limits_a_node_fault_and_a_restart(pjm, tmp_path, local_losses):
    project = Project.create(tmp_path / 'it\'s $my "run"')
    # With so little memory on a compute node, two rules go to the pre/post nodes.
    project.configure(train=TRAIN, site=pjm.settings | {"memory_gib": 1.5})
    driver = start_driver(project, "fugaku")

    def training(launch):
        jobs = while_driving(
            project, driver, lambda: [j for j in pjm.jobs("pre") if is_training(j)][launch:]
        )
        return jobs[0]

    def is_training(job):
        return "pretrain.py" in (pjm.state / f"{job['jid']}.sh").read_text()

    try:
        for launch, event in enumerate(("limit", "fault", "limit", "stop")):
            job, before = training(launch), newest_checkpoint(project)
            while_driving(
                project, driver, lambda before=before: newest_checkpoint(project) > before
            )
            ask_training_to_stop(project) if event == "stop" else pjm.send(job, event)
        last = training(4)
        driver.kill()
        driver.wait()
        (pjm.state / "outage").touch()
        driver = start_driver(project, "fugaku")
        while_driving(project, driver, lambda: "gives no answer" in said(project))
        (pjm.state / "outage").unlink()
        assert driver.wait() == 0, said(project)
    finally:
        driver.kill()

    assert project.losses() == local_losses
    assert (project.results / "report.html").exists()
    launches = list(filter(is_training, pjm.jobs()))
    assert [(job["pc"], job["ec"]) for job in launches] == [
        (11, 0),
        (20, 0),
        (11, 0),
        (0, 75),
        (0, 0),
    ]
    assert launches[-1]["jid"] == last["jid"]
    assert [job["jnam"][:3] for job in pjm.jobs() if job["kind"] == "slurm"] == ["hol", "wri"]
    # No job has more than two tasks or ranks.
    held = [job["peaks"]["open files"] for job in pjm.jobs() if job["kind"] == "pjm"]
    assert 0 < max(held) <= 2 * FILES_PER_PROCESS
    assert len(pjm.jobs("cle")) == 1, "both parts share a node"
    ranks = [call for call in pjm.calls("mpiexec") if "fugaku_llm.train.launch.rank" in call]
    assert len(ranks) == 5
    assert all("numactl" in call and ".local/environment/bin/python" in call[-6] for call in ranks)
    assert not list(project.folder.glob(".snakemake/pjm/ledger/*"))
