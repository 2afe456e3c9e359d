import getpass
import grp
import io
import json
import os
import socket
import subprocess
import tarfile
from contextlib import suppress
from pathlib import Path

import pytest
import yaml

from fugaku_llm.bundle import ROOT
from fugaku_llm.cli import main
from fugaku_llm.collectives.transports.utofu import LIBRARY_VARIABLE
from fugaku_llm.config.site import SiteSettings
from fugaku_llm.diagnostics.account import check_group, volume_of
from fugaku_llm.diagnostics.installation import RECORD, Installation, code_digest
from fugaku_llm.diagnostics.smoke.node import largest_error
from fugaku_llm.diagnostics.smoke.submit import without_personal_data
from fugaku_llm.diagnostics.smoke.verdicts import is_right
from fugaku_llm.kernels.library import Library
from fugaku_llm.planner.calibration import SMOKE_FILE
from fugaku_llm.store import write_json

ARM_PROGRAM = b"\x7fELF" + bytes(14) + (183).to_bytes(2, "little")
X86_PROGRAM = b"\x7fELF" + bytes(14) + (62).to_bytes(2, "little")


@pytest.fixture
def doctor(workdir, capsys):
    def run(*words, **config):
        """Each check's last verdict and text."""
        (workdir / "my.yaml").write_text(yaml.safe_dump({"name": "mine"} | config))
        status = 1
        with suppress(SystemExit):
            main(["doctor", "my.yaml", "--json", *words])
            status = 0
        answer = json.loads(capsys.readouterr().out)
        assert (
            answer["ok"] == (status == 0) == all(c["verdict"] != "failed" for c in answer["checks"])
        )
        return {c["check"]: f"{c['verdict']}: {c['text']}" for c in answer["checks"]}

    return run


def record(**changes):
    facts = {
        "python": "3.11.14",
        "architecture": "aarch64",
        "code": code_digest(),
        "versions": {"torch": "2.13.0+cpu"},
        "broken": {},
        "kernels": "sve",
        "mpi": "FUJITSU MPI Library 4.0.0",
        "cores": 48,
        "memory_bytes": 2**35,
    }
    return Installation(**facts | changes).model_dump_json().encode()


def site_with(files):
    with tarfile.open("arm.tar", "w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(f"./{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return {"group": "hp250000", "volumes": ["/vol0004"], "environment": "arm.tar"}


@pytest.mark.parametrize(
    ("changes", "check", "expected"),
    [
        ({}, "interpreter", "ok: arm.tar: Python 3.11.14, aarch64"),
        ({}, "mpi", "ok"),
        ({"code": "older"}, "interpreter", "failed: arm.tar: Its fugaku-llm is not the same code"),
        ({"broken": {"pyarrow.parquet": "page size"}}, "interpreter", "failed: arm.tar: pyarrow"),
        ({"architecture": "x86_64"}, "interpreter", "failed: arm.tar: It is built for x86_64"),
        ({"broken": {"kernels": "no compiler"}, "kernels": None}, "kernels", "failed"),
        ({"mpi": "MPICH Version: 5.0"}, "mpi", "warning"),
        ({"mpi": None, "broken": {"mpi": "no libmpi"}}, "mpi", "warning: no libmpi"),
        ({"versions": {"torch": "2.13.0"}}, "torch", "warning"),
    ],
)
def test_a_built_environment_is_judged_by_its_record(doctor, changes, check, expected):
    site = site_with({"bin/python": ARM_PROGRAM, RECORD: record(**changes)})
    assert doctor(site=site)[check].startswith(expected)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"bin/python": ARM_PROGRAM}, "unchecked"),
        ({"bin/python": X86_PROGRAM}, "failed: arm.tar: It is built for x86_64"),
        ({"arm/bin/python": ARM_PROGRAM}, "failed: arm.tar: It has no bin/python"),
        ({"bin/python": ARM_PROGRAM, RECORD: b"{"}, "failed"),
    ],
)
def test_any_other_archive_is_judged_by_its_interpreter(doctor, files, expected):
    assert doctor(site=site_with(files))["interpreter"].startswith(expected)


def test_an_archive_that_was_cut_short_fails(doctor):
    site = site_with({"bin/python": ARM_PROGRAM, RECORD: record(), "lib/large": bytes(50_000)})
    os.truncate("arm.tar", 20_000)
    assert doctor(site=site)["interpreter"].startswith("failed")


def test_every_problem_is_named_and_no_job_is_sent(doctor, monkeypatch):
    monkeypatch.setenv("PATH", "")
    found = doctor(
        "--smoke",
        site={"group": "fugaku", "volumes": ["/vol0004"]},
        sources=[{"name": "books", "path": "/vol0503/data/books"}],
        model={"layers": 4000, "hidden": 51200, "heads": 400},
    )
    assert "site.environment" in found["settings"]
    assert "shared group" in found["group"]
    assert "the source 'books'" in found["volumes"]
    assert "Add /vol0005" in found["volumes"]
    assert found["disk"].startswith("failed")
    assert "has 23.2 GiB" in found["job"]
    assert found["smoke job"].startswith("unchecked")


def test_groups_are_unix_groups():
    mine = {os.getgid(), *os.getgroups()}
    for group in grp.getgrall()[:5]:
        assert check_group(group.gr_name).verdict == ("ok" if group.gr_gid in mine else "failed")
    assert check_group("no-such-group").verdict == "warning"


def test_a_path_belongs_to_its_volume(tmp_path):
    (tmp_path / "link").symlink_to("/vol0206/data")
    paths = ["/vol0503/data/x", "/vol0004/apps", tmp_path / "link", "/vol00041", tmp_path]
    assert [volume_of(Path(p)) for p in paths] == ["/vol0005", "/vol0004", "/vol0002", None, None]


@pytest.mark.full
def test_this_machine_passes(doctor):
    found = doctor(parallel={"launcher": "local"})
    assert {text[:3] for text in found.values()} == {"ok:"}
    assert found.keys() == {"disk", "job", "interpreter", "kernels"}


@pytest.mark.full
def test_the_smoke_job_tries_four_nodes_and_plan_takes_its_file(
    doctor, pjm, workdir, utofu, capsys
):
    setup = [*pjm.settings["setup"], f"export {LIBRARY_VARIABLE}={os.environ[LIBRARY_VARIABLE]}"]
    setup.append(f"export UTOFU_STANDIN_DIR={utofu}")
    found = doctor("--smoke", site=pjm.settings | {"setup": setup})
    for check in ("smoke job", "interpreter", "uTofu", "all-reduce", "training", "checkpoint"):
        assert found[check].startswith("ok"), found
    assert "pipeline 2 × data 2 matches" in found["training"] and "(MPI" in found["all-reduce"]
    # Neither MPI nor node is Fugaku's.
    assert found["mpi"].startswith("warning: MPICH")
    assert found["node"].startswith("warning") and found["topology"].startswith("warning")
    assert [job["shape"] for job in pjm.jobs()] == [[4]]
    text = Path("results/smoke.json").read_text()
    assert str(workdir) not in text and "hp250000" not in text
    main(["plan", "my.yaml"])
    assert " ".join(capsys.readouterr().out.split()).count("results/smoke.json") == 2


def test_the_kernels_reference_tells_right_from_wrong(monkeypatch):
    library = Library(1)
    assert is_right({"format": "fp32", "error": largest_error(library)})
    gemm = library.gemm
    monkeypatch.setattr(library, "gemm", lambda a, b: gemm(a, b) * 1.001)
    assert not is_right({"format": "fp32", "error": largest_error(library)})


def test_the_smoke_file_names_no_person_or_place():
    user, host = getpass.getuser(), socket.gethostname()
    text = (
        'Rank 3 on e31-4006c failed:\n  File "/vol0004/o\'brien/Smith, J/a.py", line 3\n'
        f"{user} of hp250000 on {host} met at 10.4.0.17 and fd00::2, at 61 GFLOP/s"
    )
    assert without_personal_data(text, SiteSettings(group="hp250000")) == (
        'Rank 3 on HOST failed:\n  File "PATH", line 3\n'
        "USER of GROUP on HOST met at ADDRESS and ADDRESS, at 61 GFLOP/s"
    )


def test_plan_takes_a_smoke_file_only_for_its_own_machine(workdir, capsys):
    core = {"flops": {"fp32": 5e10, "fp16": 9e10}, "bytes_per_second": 9e9, "call_seconds": 1e-4}
    link = {"bytes_per_second": 3e9, "message_seconds": 7e-6}
    write_json(SMOKE_FILE, {"machine": "Fugaku", "nodes": 4, "core": core, "link": link})
    said = {}
    for machine in ("fugaku", "slurm"):
        main(["plan", "--machine", machine, "--json"])
        said[machine] = " ".join(json.loads(capsys.readouterr().out)["assumptions"])
    assert "90.0 GFLOP/s in fp16" in said["fugaku"] and "3.00 GB/s" in said["fugaku"]
    assert "smoke" not in said["slurm"]


@pytest.mark.parametrize(
    ("folder", "architecture", "message"),
    [
        ("two words", os.uname().machine, "use a path of letters"),
        ("new", "sparc64", "set ARCHITECTURE="),
        ("taken", os.uname().machine, "holds something else"),
    ],
)
def test_the_build_refuses_before_it_writes(workdir, folder, architecture, message):
    (workdir / "taken" / "thesis").mkdir(parents=True)
    done = subprocess.run(
        [ROOT / "scripts" / "build-environment.sh", folder],
        env=os.environ | {"ARCHITECTURE": architecture},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, message in done.stderr) == (1, True)
    assert [path.name for path in workdir.iterdir()] == ["taken"]
