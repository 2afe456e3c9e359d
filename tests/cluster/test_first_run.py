"""The Fugaku page's steps as they are written, from a wheel that GCC 8.5 built."""

import os
import platform
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import yaml

from fugaku_llm.bundle import ROOT
from tests.cluster.site import borrowing_environment
from tests.workflow.project import Project

pytestmark = [pytest.mark.full, pytest.mark.xdist_group("first run")]

STEPS = (ROOT / "docs/clusters.md").read_text().split("\n## ")[1]
INIT, BUILD, SITE, CHECK, START = (
    textwrap.dedent(text) for text in re.findall(r"(?s)```\w+\n(.*?) *```", STEPS)
)
SAME_PRODUCT = """if True:
    import torch
    from fugaku_llm.kernels.library import Library
    from fugaku_llm.diagnostics.smoke.node import largest_error
    assert largest_error(Library(1, "portable")) < 1e-5 > largest_error(Library(1))
"""


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    """The folder of its programs. Only the dependencies are this interpreter's."""
    if not shutil.which("micromamba") or platform.machine() != "x86_64":
        pytest.skip("needs micromamba, on x86_64")
    root = tmp_path_factory.mktemp("driver")
    create = ["micromamba", "create", "-yq", "-c", "conda-forge", "gcc_impl_linux-64=8.5"]
    subprocess.run([*create, "--prefix", root / "gcc"], check=True)
    unwanted = shutil.ignore_patterns(".*", "lib", "tests", "store", "results", "__pycache__")
    shutil.copytree(ROOT, root / "checkout", ignore=unwanted)
    shutil.copytree(ROOT / "fugaku_llm/store", root / "checkout/fugaku_llm/store")
    old = os.environ | {"CC": str(root / "gcc/bin/x86_64-conda-linux-gnu-gcc")}
    wheel = ["wheel", "--no-deps", "--no-build-isolation", "-w", root, root / "checkout"]
    subprocess.run([sys.executable, "-m", "pip", *wheel], env=old, check=True)
    shutil.rmtree(root / "checkout")
    programs = borrowing_environment(root / "venv") / "bin"
    install = ["install", "--no-deps", "--ignore-installed", *root.glob("*.whl")]
    subprocess.run([programs / "python", "-m", "pip", *install], check=True)
    (programs / "snakemake").write_text('#!/bin/sh\nexec python -m snakemake "$@"\n')
    (programs / "snakemake").chmod(0o755)
    return programs


def test_the_old_compilers_kernels_are_right(driver):
    where = "import fugaku_llm; print(fugaku_llm.__file__)"
    command = [driver / "python", "-P", "-c", f"{SAME_PRODUCT}\n{where}"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout.startswith(str(driver.parent)) and "Compiling" not in done.stderr


def test_from_init_to_the_report_in_both_groups(driver, pjm, tmp_path):
    variables = os.environ | {"PATH": f"{driver}:{os.environ['PATH']}"}
    variables.pop("PYTHONPATH", None)

    def shell(text, folder, **more):
        command = ["bash", "-eo", "pipefail", "-c", text.replace("| less", "| cat")]
        done = subprocess.run(
            command, cwd=folder, env=variables | more, capture_output=True, text=True
        )
        logs = "".join(file.read_text() for file in folder.glob("driver.log"))
        assert done.returncode == 0, done.stdout + done.stderr + logs
        return done.stdout

    pjm.configure(data_area=str(tmp_path / "hp250000"), home=str(tmp_path / "trial"))
    for group in ("trial", "hp250000"):
        (tmp_path / group).mkdir()
        shell(INIT, tmp_path / group)
    # Both get the same archive. mpi4py compiles five times as fast without optimisation.
    more = {"ARCHITECTURE": "x86_64", "MPICC": str(pjm.state / "compute/mpifcc"), "CFLAGS": "-O0"}
    shell(BUILD, tmp_path / "trial/project", **more)
    (tmp_path / "hp250000/env.tar").hardlink_to(tmp_path / "trial/env.tar")
    shutil.rmtree(tmp_path / "trial/env")
    words = {word for call in pjm.calls("mpifcc") for word in call}
    assert {"-Nclang", "-Knolargepage", "-DOPENMPI_DLOPEN_LIBMPI=1"} <= words
    (query,) = (call for call in pjm.calls("mpifcc") if call[-1].endswith("fjmpi_query.c"))
    assert "-Knolargepage" in query

    for group in ("trial", "hp250000"):
        project = Project.create(folder := tmp_path / group / "project")
        project.configure(train={"steps": 20}, model={"hidden": 64})
        table = folder / "profiles/fugaku/machine.yaml"
        table.write_text(table.read_text().replace("aarch64", "x86_64"))
        site = yaml.safe_load(SITE)["site"] | {"group": group, "poll_seconds": 0.5}
        site = {key: site[key] for key in site if (group, key) != ("trial", "volumes")}
        (folder / "site.yaml").write_text(yaml.safe_dump({"site": site}))
        sent = len(pjm.jobs())
        assert "measured on 4 nodes" in " ".join(shell(CHECK, folder).split())
        shell(f"{START}\nwait $!", folder)
        assert (project.results / "report.html").exists()
        queues = {job["rscg"] for job in pjm.jobs()[sent:]}
        assert queues == {"spot-small" if group == "trial" else "small"}
    assert sum(call[-1].endswith("fjmpi_query.c") for call in pjm.calls("mpifcc")) == 1


def test_a_new_project_has_every_path_that_the_docs_name(driver, tmp_path):
    subprocess.run([driver / "fugaku-llm", "init", tmp_path], check=True)
    text = "".join(page.read_text() for page in ROOT.glob("docs/*.md"))
    named = set(re.findall(r"(?<![\w/])(?:config/presets|scripts)/[a-z0-9-]+\.(?:yaml|sh)", text))
    assert "scripts/build-environment.sh" in named
    assert all(Path(tmp_path, path).is_file() for path in named)
