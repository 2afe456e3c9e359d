"""What gets through the calm terminal, and the mistakes that are named before any job."""

import fcntl
import json
import os
import pty
import shutil
import struct
import subprocess
import sys
import termios
from contextlib import suppress
from importlib.metadata import version

import pytest

from fugaku_llm import preflight
from fugaku_llm.bundle import ROOT
from fugaku_llm.cli import main
from tests.workflow.project import CONFIG, Project

STAGES = """
import os, time
from fugaku_llm.progress import Progress

def slow(documents):
    with Progress("think", 30, "thought") as progress:
        for _ in range(30):
            time.sleep(0.1)
            progress.advance()
    return documents

def broken(documents):
    raise KeyError("no such field")

def killed(documents):
    os.kill(os.getpid(), 9)
"""


@pytest.fixture
def project(tmp_path):
    (tmp_path / "mine.py").write_text(STAGES)
    return Project.create(tmp_path)


def with_stage(project, stage):
    project.configure(sources=CONFIG["sources"][:1], stages=[stage])


def test_a_terminal_shows_the_running_stage_with_its_time_left(project):
    with_stage(project, "mine.py:slow")
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 100, 0, 0))
    command = [sys.executable, "-m", "fugaku_llm", "run", "my.yaml", "corpus"]
    with subprocess.Popen(command, cwd=project.folder, stdout=theirs, stderr=theirs) as run:
        os.close(theirs)
        written = b""
        with suppress(OSError):
            while more := os.read(ours, 4096):
                written += more
    os.close(ours)
    lines = written.decode().replace("\r\n", "\n").splitlines(keepends=True)
    passing, staying = ([x for x in lines if x.endswith(end)] for end in "\r\n")
    assert any(x.startswith("corpus") and "of 30, 00:0" in x and "left" in x for x in passing)
    assert run.returncode == 0 and len(staying) <= 5 and "120 documents" in staying[1], staying


@pytest.mark.parametrize(
    ("stage", "message"),
    [
        ({"use": "quality", "en": {"min_words": 9999}}, "quality"),
        ("mine.py:broken", "no such field"),
        ("mine.py:killed", "clean_part was killed by SIGKILL"),
    ],
)
def test_a_failure_is_the_last_word_and_status_has_it(project, stage, message):
    with_stage(project, stage)
    output = project.snakemake("corpus", status=1)
    (run,) = json.loads(project.cli("status", "--json"))["runs"]
    assert run["state"] == "failed" and message in run["message"]
    assert output.endswith(f"error: {run['message']}\n") and output.count(run["message"]) == 1


def test_a_warning_is_repeated_at_the_end(project):
    (project.folder / "one.txt").write_text("the cat")
    project.configure(sources=[{"name": "one", "path": "one.txt"}])
    before, _, after = project.snakemake("corpus").partition("Warnings:")
    assert "warning: Source 'one' is too small" in before and "'one' is too small" in after


def test_a_users_own_rule_has_its_line_and_its_error_gets_through(project):
    project.cli("init")
    with (project.folder / "Snakefile").open("a") as file:
        file.write("rule report:\n    output: 'a'\n    shell: 'touch a'\n")
        file.write("rule bad:\n    input: 'a'\n    output: 'b'\n    shell: 'exit 3'\n")
    output = project.python("snakemake", "bad", "--configfile", "my.yaml", status=1)
    assert "\nreport     00:0" in output and "exit status 3" in output


def test_the_version_and_an_unknown_target(workdir, capsys):
    main(["--version"])
    assert capsys.readouterr().out == f"fugaku-llm {version('fugaku-llm')}\n"
    (workdir / "my.yaml").write_text("name: a")
    for words in (["my.yaml", "trian"], ["trian"]):
        with pytest.raises(SystemExit, match=r"'trian' is no .* corpus, tokenizer"):
            main(["run", *words])


def test_bare_snakemake_names_a_configs_encoding(project):
    (project.folder / "my.yaml").write_text("\nname: 実験\n", encoding="cp932")
    output = project.snakemake("-n", status=1)
    assert output.splitlines()[1:] == [
        "error: my.yaml, line 2: this is not UTF-8 text. Save the file as UTF-8."
    ]


def test_the_slurm_profile_names_its_extra(monkeypatch):
    from snakemake.profiles import ProfileConfigFileParser

    monkeypatch.setattr("fugaku_llm.errors.find_spec", lambda module: None)
    monkeypatch.setattr(preflight.sys, "argv", ["snakemake"])
    with (ROOT / "profiles/slurm/config.yaml").open() as file, pytest.raises(SystemExit) as stop:
        ProfileConfigFileParser().parse(file)
    assert "needs the extra 'slurm'" in stop.value.code


def test_a_misspelt_rule_in_the_places_is_refused(project):
    table = shutil.copytree(ROOT / "profiles", project.folder / "profiles") / "fugaku/places.yaml"
    table.write_text(table.read_text().replace("  shard_part:", "  shard_prat:"))
    output = project.snakemake("-n", "--workflow-profile", "fugaku", status=1)
    assert "no rule 'shard_prat'. Did you mean 'shard_part'?" in output


def test_a_misspelt_task_is_refused_at_the_dry_run(project):
    pytest.importorskip("lm_eval")
    project.configure(evaluate={"tasks": ["helaswag"]})
    assert "Did you mean 'hellaswag'?" in project.snakemake("-n", status=1)
