"""The executor under workflows that are not ours, on the stand-in."""

import signal
import subprocess
import sys

import pytest
import yaml
from snakemake.common.tests import TestWorkflowsLocalStorageBase as SnakemakesOwn

from snakemake_executor_plugin_pjm import ExecutorSettings
from tests.cluster.site import wait_for

AWKWARD = "a b 'c' \"d\" $HOME `id` \\ {x} 猫"
SNAKEFILE = """
rule write:
    output:
        "out $x/{name}.txt",
    params:
        text=lambda wildcards: config["text"],
    shell:
        "printf %s {params.text:q} > {output:q}; test -z ${{LOGIN_ONLY:-}}"
"""


@pytest.mark.full
class TestSnakemakesOwnSuite(SnakemakesOwn):
    __test__ = True

    @pytest.fixture(autouse=True)
    def site_file(self, pjm):
        self.site = pjm.state / "site.yaml"
        self.site.write_text(yaml.safe_dump({"site": pjm.settings}))
        yield
        assert pjm.jobs()

    def get_executor(self):
        return "pjm"

    def get_executor_settings(self):
        return ExecutorSettings(site=self.site)


def start(folder):
    words = [
        "out $x/a $b.txt",
        "--executor",
        "pjm",
        "--jobs",
        "1",
        "--rerun-incomplete",
        "--nolock",
    ]
    return subprocess.Popen(
        [sys.executable, "-m", "snakemake", *words, "--configfile", "my config.yaml"],
        cwd=folder,
        stderr=subprocess.PIPE,
        text=True,
        # A shell ignores Ctrl-C in what it starts in the background, as CI may start us.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )


@pytest.fixture
def folder(pjm, tmp_path, monkeypatch):
    monkeypatch.setenv("LOGIN_ONLY", "1")
    folder = tmp_path / 'it\'s $a "folder"'
    folder.mkdir()
    (folder / "Snakefile").write_text(SNAKEFILE)
    (folder / "my config.yaml").write_text(yaml.safe_dump({"site": pjm.settings, "text": AWKWARD}))
    (pjm.state / "paused").touch()
    return folder


@pytest.mark.full
def test_a_queued_job_keeps_its_config_and_outlives_its_driver(pjm, folder):
    first = start(folder)
    wait_for(pjm.jobs)
    first.kill()
    first.communicate()
    (folder / "my config.yaml").write_text(yaml.safe_dump({"site": pjm.settings, "text": "edited"}))
    second = start(folder)
    assert any("Found job 9000" in line for line in second.stderr)
    (pjm.state / "paused").unlink()
    output = second.communicate()[1]
    assert second.returncode == 0, output
    assert (folder / "out $x/a $b.txt").read_text() == AWKWARD
    assert len(pjm.jobs()) == 1


@pytest.mark.full
def test_ctrl_c_cancels_the_jobs(pjm, folder):
    driver = start(folder)
    wait_for(pjm.jobs)
    driver.send_signal(signal.SIGINT)
    assert "Cancelled job 9000" in driver.communicate()[1]
    wait_for(lambda: pjm.jobs()[0]["st"] == "CCL", 30)
