"""The C executor alone, on eight ranks: natively, under the sanitizers, and for Arm under QEMU."""

import json
import os
import random
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from fugaku_llm.collectives import build, native
from tests.collectives.check.cases import OPERATIONS, RANKS, write_cases
from tests.kernels.toolchain import arm_compiler, execute, tool

HERE = Path(__file__).parent
FULL = pytest.mark.full
# Small slots, so that short buffers go in pieces and fill the rings.
FLAGS = [
    *("-std=gnu11", "-O1", "-g", "-fwrapv", "-pthread", "-DSTANDIN_NO_MPI"),
    *("-Wall", "-Wextra", "-Werror", "-Wno-unknown-pragmas"),
    *("-DFC_SHM_CAPACITY=512", "-DFC_SHM_SLOTS=4", "-DFC_UTOFU_CAPACITY=1024"),
]
BUILDS = {
    "plain": [],
    "address": ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"],
    "thread": ["-fsanitize=thread"],
    "arm": ["-static"],
}

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="needs Linux"),
    pytest.mark.xdist_group("c-executor"),
]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    @cache
    def command(name):
        program = tmp_path_factory.mktemp(name) / "check"
        sources = [HERE / "check/check.c", *build.source_files(), *HERE.glob("utofu/standin/*.c")]
        flags = [*FLAGS, *BUILDS[name], "-I", build.SOURCES, "-I", HERE / "utofu"]
        execute(arm_compiler() if name == "arm" else tool("gcc"), *flags, *sources, "-o", program)
        # Older sanitizers cannot bear as much randomness in addresses as newer kernels give.
        return [
            *{"arm": [tool("qemu-aarch64")], "thread": ["setarch", "-R"]}.get(name, ()),
            program,
        ]

    return command


def run(command, cases, transport, folder, death=(), **standin):
    """Each surviving rank's number of right results, its failure's kind, and the peer it names."""
    folder.mkdir()
    settings = {"dir": folder, "report": 1, "toq": 2} | standin
    environment = {f"UTOFU_STANDIN_{name.upper()}": str(settings[name]) for name in settings}
    words = [*command, cases, transport, 2 if death else 120, *death]
    done = subprocess.run(
        list(map(str, words)),
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert not (done.returncode or done.stderr), done.stderr
    rows = [list(map(int, line.split())) for line in done.stdout.splitlines()]
    return {rank: tuple(outcome) for rank, *outcome in rows}


@pytest.mark.parametrize("transport", ["shm", "mpi", "utofu"])
@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("address", 100),
        ("thread", 50),
        ("arm", 50),
        *(pytest.param(name, 1000, marks=FULL) for name in BUILDS),
    ],
)
def test_seeded_collectives_give_numpys_results(built, name, count, transport, tmp_path):
    results = write_cases(tmp_path / "cases", count)
    outcomes = run(built(name), tmp_path / "cases", transport, tmp_path / "fabric")
    assert outcomes == {rank: (results[rank], 0, 0) for rank in range(RANKS)}
    if transport == "utofu":
        reports = [json.loads(path.read_text()) for path in tmp_path.glob("fabric/report-*")]
        assert len(reports) == RANKS
        for report in reports:
            assert min(report["puts_per_tni"]) and report["busy_returns"] and report["out_of_order"]
            assert not (report["registrations_held"] or report["shared_lines"])


@pytest.mark.parametrize(
    "standin", [{"tnis": 2, "toq": 1}, {"stadds": 3}, {"unrequested_notices": 1}], ids=str
)
def test_utofu_makes_do_with_what_the_node_has(built, standin, tmp_path):
    results = write_cases(tmp_path / "cases", 40, seed=1)
    outcomes = run(built("address"), tmp_path / "cases", "utofu", tmp_path / "fabric", **standin)
    assert outcomes == {rank: (results[rank], 0, 0) for rank in range(RANKS)}


@pytest.mark.parametrize("deaths", [1, pytest.param(12, marks=FULL)])
@pytest.mark.parametrize(
    ("transport", "dead"), [("shm", "error"), ("utofu", "error"), ("utofu", "silent")]
)
def test_after_a_death_every_result_is_right_or_a_named_error(
    built, transport, dead, deaths, tmp_path
):
    write_cases(cases := tmp_path / "cases", 100, seed=2)
    for seed in range(deaths):
        chance = random.Random(seed)
        death = victim, _ = chance.randrange(RANKS), chance.randrange(60)
        folder = tmp_path / str(seed)
        outcomes = run(built("address"), cases, transport, folder, death, dead=dead, seed=seed)
        assert outcomes.keys() == set(range(RANKS)) - {victim}
        _, kinds, peers = zip(*outcomes.values(), strict=True)
        assert set(kinds) <= {native.SILENT, native.GONE} and min(peers) >= 0
        # Over a network, a rank that waits for the dead one is as silent as that.
        assert transport != "shm" or (native.GONE, victim) in zip(kinds, peers, strict=True)


def test_the_check_notices_a_wrong_result(built, tmp_path, monkeypatch):
    monkeypatch.setitem(OPERATIONS, "SUM", np.minimum)
    write_cases(tmp_path / "cases", 20)
    with pytest.raises(AssertionError, match="a result is wrong"):
        run(built("address"), tmp_path / "cases", "shm", tmp_path / "fabric")
