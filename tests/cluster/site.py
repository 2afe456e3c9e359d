"""The stand-in for Fugaku, and a private Slurm, as fixtures that put their commands on PATH."""

import json
import os
import shlex
import shutil
import site
import subprocess
import sys
import sysconfig
import tarfile
import time
import venv
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pytest

from tests.collectives.launch import find_tool

_COMMANDS = {
    "login": ("pjsub", "pjstat", "pjdel", "sbatch", "squeue", "sacct", "scancel"),
    "compute": ("mpiexec", "llio_transfer", "numactl", "mpifcc"),
}


def wait_for(condition, seconds=600):
    end = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < end, "waited in vain"
        time.sleep(0.05)
    return result


@dataclass(frozen=True)
class StandIn:
    state: Path

    @property
    def settings(self):
        return {
            "group": "hp250000",
            "volumes": ["/vol0004"],
            "environment": str(self.state / "the $nodes' own.tar"),
            "poll_seconds": 0.2,
            # mpi4py looks for MPICH beside the interpreter, which the archive does not hold.
            "setup": [f"export LD_LIBRARY_PATH={shlex.quote(sys.prefix)}/lib"],
        }

    def configure(self, **changes):
        path = self.state / "site.json"
        path.write_text(
            json.dumps((json.loads(path.read_text()) if path.exists() else {}) | changes)
        )

    def jobs(self, prefix=""):
        found = (json.loads(path.read_text()) for path in sorted(self.state.glob("*.job")))
        return [job for job in found if job["jnam"].startswith(prefix)]

    def living(self, prefix=""):
        return [job for job in self.jobs(prefix) if not job["ended"]]

    def calls(self, command):
        lines = (self.state / "calls").read_text().splitlines()
        return [call[1:] for call in map(json.loads, lines) if call[0] == command]

    def send(self, job, event):
        (self.state / "event").write_text(event)
        (self.state / "event").replace(self.state / f"{job['jid']}.event")


def borrowing_environment(folder, lenders=None):
    """A second interpreter, which borrows these folders' packages, or else this one's."""
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": str(folder)}))
    lenders = lenders or site.getsitepackages()
    lines = (f"import site; site.addsitedir({str(path)!r})\n" for path in lenders)
    (packages / "borrowed.pth").write_text("".join(lines))
    return folder


def pack_environment(archive, lenders=None):
    with tarfile.open(archive, "w") as tar:
        tar.add(borrowing_environment(archive.with_suffix(""), lenders), ".")


@cache
def build_shim(folder):
    library = folder / "shim.so"
    source = Path(__file__).with_name("shim.c")
    subprocess.run(
        [find_tool("gcc"), "-shared", "-fPIC", "-o", library, source, "-ldl"], check=True
    )
    return str(library)


@pytest.fixture
def pjm(tmp_path, tmp_path_factory, monkeypatch):
    """Jobs may be submitted from `tmp_path` and below."""
    if sys.platform != "linux":
        pytest.skip("needs Linux")
    stand_in = StandIn(tmp_path_factory.mktemp("pjm"))
    stand_in.configure(data_area=str(tmp_path), mpiexec=find_tool("mpiexec"), most_jobs=100)
    shim = build_shim(tmp_path_factory.getbasetemp())
    stand_in.configure(home=str(stand_in.state / "home"), shim=shim)
    # At a real site the driver has the same home, and has made Snakemake's folder there.
    for folder in ("home/.cache/snakemake/snakemake/source-cache", "locks"):
        (stand_in.state / folder).mkdir(parents=True)
    program = [sys.executable, "-IS", Path(__file__).with_name("stand_in.py"), stand_in.state]
    for place, commands in _COMMANDS.items():
        (stand_in.state / place).mkdir()
        for command in commands:
            file = stand_in.state / place / command
            file.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, program))} {command} "$@"\n')
            file.chmod(0o755)
    pack_environment(Path(stand_in.settings["environment"]))
    monkeypatch.setenv("PATH", f"{stand_in.state / 'login'}{os.pathsep}{os.environ['PATH']}")
    yield stand_in
    (stand_in.state / "prologue").unlink(missing_ok=True)
    for job in stand_in.living():
        stand_in.send(job, "delete")
    wait_for(lambda: not stand_in.living(), 30)


@pytest.fixture
def slurm(monkeypatch):
    pytest.importorskip("snakemake_executor_plugin_slurm")
    if os.geteuid() or not shutil.which("slurmctld", path=os.environ["PATH"] + ":/usr/sbin"):
        pytest.skip("needs root, and slurmctld (Debian: slurm-wlm)")
    names = ("PATH", "LD_PRELOAD", "SHIM_FLOCK")
    script = Path(__file__).with_name("two-node-slurm.sh")
    command = [script, "sh", "-c", f"printenv {' '.join(names)}; cat"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as run, monkeypatch.context() as patch:
        for name in names:
            patch.setenv(name, run.stdout.readline().strip())
        assert os.environ["PATH"], "Slurm did not start"
        yield
