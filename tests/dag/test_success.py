"""Status 0 means that the target exists, whatever Snakemake last noted or was told to force."""

import base64
import errno
import shutil
from pathlib import Path

import pytest

from fugaku_llm.dag.driver import Driver
from fugaku_llm.errors import plain_message
from fugaku_llm.processes import DRIVER_VARIABLE
from tests.corpus.harness import english, source
from tests.corpus.workflow import configured, corpus, snakemake

pytestmark = pytest.mark.usefixtures("workdir")


@pytest.mark.parametrize("forced", [False, True])
def test_a_finished_job_that_snakemake_would_repeat_hides_no_later_one(forced):
    config = configured(sources=[source("a", map(english, range(9)))], stages=[])
    snakemake("corpus", *config)
    [manifest] = Path("store").glob("heldout-*/manifest.json")
    for folder in ("results", *Path("store").glob("corpus-*")):
        shutil.rmtree(folder)
    if not forced:
        # As a driver leaves it that is killed between the job's end and its own record.
        name = base64.urlsafe_b64encode(bytes(manifest)).decode()
        Path(".snakemake/incomplete", name).write_text('{"external_jobid": null}')
    before = manifest.stat().st_mtime_ns
    snakemake("corpus", *config, *["--forcerun", "hold_out"] * forced)
    assert len(corpus()) == 9 and (manifest.stat().st_mtime_ns != before) == forced


def test_a_judge_without_its_key_stops_only_a_run_that_would_reach_it(monkeypatch):
    monkeypatch.delenv("NO_SUCH_KEY", raising=False)
    judge = {"url": "http://127.0.0.1:9/v1", "model": "m", "key_variable": "NO_SUCH_KEY"}
    config = configured(sources=[source("a", ["a"])], evaluate={"mt_bench": {"judge": judge}})
    assert "NO_SUCH_KEY holds no usable key" in snakemake("-n", *config, status=1)
    snakemake("export", "-n", *config)


def test_a_read_only_file_system_gets_one_line():
    message = plain_message(OSError(errno.EROFS, "Read-only file system", "store"))
    assert message.startswith("Cannot write store: the file system is read-only.")


def test_a_stored_run_that_ended_in_nan_is_no_success(monkeypatch):
    monkeypatch.setenv(DRIVER_VARIABLE, "")
    driver = Driver({"sources": [source("a", ["a"])]}, [], main=False, dry_run=True)
    driver.plans[0].train.folder.path.mkdir()
    driver.plans[0].train.folder.metrics.write_text('{"step": 1, "loss": null}\n')
    with pytest.raises(SystemExit, match="not finite"):
        driver.reach("export")
