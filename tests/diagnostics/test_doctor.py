import grp
import io
import json
import os
import subprocess
import tarfile
from contextlib import suppress
from pathlib import Path

import pytest
import yaml

from fugaku_llm.bundle import ROOT
from fugaku_llm.cli import main
from fugaku_llm.diagnostics.account import check_group, volume_of
from fugaku_llm.diagnostics.installation import RECORD, Installation, code_digest
from tests.cluster.site import pjm  # noqa: F401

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
def test_the_smoke_job_trains_on_a_node(doctor, pjm):  # noqa: F811
    found = doctor("--smoke", site=pjm.settings)
    assert found["smoke job"].startswith("ok"), found
    assert found["interpreter"].startswith("ok: on the node")
    assert found["training"].startswith("ok: the loss fell")
    # Neither MPI nor node is Fugaku's.
    assert found["mpi"].startswith("warning: MPICH")
    assert found["node"].startswith("warning")
    assert len(pjm.jobs()) == 1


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
