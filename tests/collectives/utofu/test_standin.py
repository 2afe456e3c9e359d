"""The uTofu stand-in serves a correct client, and every wrong one in selfcheck.c comes to grief."""

import json
import os
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
LIBRARY_SOURCES = sorted(HERE.glob("standin/*.c"))
FLAGS = ["-std=gnu11", "-Wall", "-Wextra", "-Werror", "-pthread"]

NOT_FOUND, BUSY, FULL = -1, -4, -6
TCQ_STADD, TCQ_LENGTH = -131, -132
MRQ_PEER, MRQ_RMT_MEMORY, MRQ_RMT_STADD, MRQ_RMT_LENGTH = -193, -195, -197, -199
INVALID_FLAGS, INVALID_PATH, INVALID_TNI_ID, INVALID_VCQ_HDL = -514, -516, -517, -521
INVALID_VCQ_ID, INVALID_STADD, INVALID_SIZE, INVALID_EDATA = -522, -525, -527, -529

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("cc"), reason="needs Linux and a C compiler"
)


class Selfcheck:
    """Runs scenarios, each in a fresh folder. A keyword `toq=2` sets UTOFU_STANDIN_TOQ."""

    def __init__(self, command, folders):
        self.command, self.folders = command, folders

    def run(self, *scenario, exclusive_cqs=0, **settings):
        self.folder = self.folders.mktemp("fabric")
        environment = {k: v for k, v in os.environ.items() if not k.startswith("UTOFU_")}
        environment["UTOFU_NUM_EXCLUSIVE_CQS"] = str(exclusive_cqs)
        for name, value in {"dir": self.folder, "report": 1, **settings}.items():
            environment[f"UTOFU_STANDIN_{name.upper()}"] = str(value)
        return subprocess.run(
            [*self.command, *scenario],
            env=environment,
            capture_output=True,
            text=True,
            timeout=60,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CORE, (0, 0)),
        )

    def __call__(self, *scenario, **settings):
        done = self.run(*scenario, **settings)
        assert done.returncode == 0, done.stderr
        return {name: int(value) for name, value in map(str.split, done.stdout.splitlines())}

    def complaint(self, *scenario, **settings):
        done = self.run(*scenario, **settings)
        assert done.returncode == -signal.SIGABRT, done.stderr
        assert done.stderr.startswith("uTofu stand-in: ")
        return done.stderr

    def reports(self):
        return [json.loads(path.read_text()) for path in self.folder.glob("report-*.json")]


@pytest.fixture(scope="module")
def selfcheck(tmp_path_factory):
    folder = tmp_path_factory.mktemp("standin")
    library, program = folder / "libtofucom.so", folder / "selfcheck"
    for arguments in (
        ["-O2", "-shared", "-fPIC", *LIBRARY_SOURCES, "-ldl", "-o", library],
        ["-rdynamic", HERE / "selfcheck.c", library, "-o", program],
    ):
        subprocess.run(["cc", *FLAGS, *arguments], check=True)
    return Selfcheck([program], tmp_path_factory)


def build_as_one(folders, *flags, compiler="cc", emulator=()):
    """The library goes in as one translation unit, which builds sooner."""
    folder = folders.mktemp("standin")
    library, program = folder / "library.c", folder / "selfcheck"
    library.write_text("".join(f'#include "{source}"\n' for source in LIBRARY_SOURCES))
    sources = [HERE / "selfcheck.c", library]
    subprocess.run(
        [compiler, *FLAGS, *flags, "-DSTANDIN_NO_MPI", *sources, "-o", program], check=True
    )
    return Selfcheck([*emulator, program], folders)


def build_sanitized(folders, sanitizer):
    probe = folders.mktemp("probe") / "probe"
    flag = f"-fsanitize={sanitizer}"
    for command in (["cc", flag, "-xc", "-", "-o", probe], [probe]):
        if subprocess.run(command, input=b"int main(void) {}", capture_output=True).returncode:
            pytest.skip(f"needs a working {flag}")
    return build_as_one(folders, flag)


def test_processes_pass_data_round_a_ring_and_start_over(selfcheck):
    assert selfcheck("ring") == {"wrong": 0}
    assert sorted(report["puts_per_tni"] for report in selfcheck.reports()) == [
        [96 * (tni == rank) for tni in range(6)] for rank in (3, 2, 1, 0)
    ]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, {"tnis": 6, "vcqs": 8, "next_vcq": FULL, "stadds": 256, "next_stadd": FULL}),
        (
            {"tnis": 2, "vcqs": 3, "stadds": 0},
            {"tnis": 2, "vcqs": 3, "next_vcq": FULL, "stadds": 0, "next_stadd": FULL},
        ),
        ({"vcqs": 0}, {"tnis": 6, "vcqs": 0, "next_vcq": FULL}),
        ({"tnis": 0}, {"tnis": 0, "vcqs": 0, "next_vcq": INVALID_TNI_ID}),
    ],
)
def test_resources_run_out(selfcheck, settings, expected):
    assert selfcheck("resources", **settings) == expected


@pytest.mark.parametrize("cqs", [0, 2])
def test_exclusive_vcqs_need_cqs_set_aside(selfcheck, cqs):
    assert selfcheck("resources", "exclusive", exclusive_cqs=cqs)["vcqs"] == cqs


@pytest.mark.parametrize(("name", "value"), [("tnis", 7), ("fault", "melt"), ("dir", "")])
def test_a_bad_setting_aborts(selfcheck, name, value):
    assert f"UTOFU_STANDIN_{name.upper()}" in selfcheck.complaint("resources", **{name: value})


def test_bad_arguments_are_refused(selfcheck):
    assert selfcheck("arguments") == {
        "too_long": INVALID_SIZE,
        "longest": 0,
        "empty": INVALID_SIZE,
        "wide_edata": INVALID_EDATA,
        "unknown_flag": INVALID_FLAGS,
        "path_flag": INVALID_PATH,
        "long_piggyback": INVALID_SIZE,
        "handle_as_id": INVALID_VCQ_ID,
        "bad_path": INVALID_PATH,
        "last_path": 0,
        "freed_handle": INVALID_VCQ_HDL,
    }


def test_stadds_belong_to_one_vcq_and_are_counted(selfcheck):
    assert selfcheck("addresses") == {
        "same_again": True,
        "same_elsewhere": False,
        "virtual": False,
        "first_release": 0,
        "second_release": 0,
        "third_release": INVALID_STADD,
    }
    [report] = selfcheck.reports()
    assert (report["registrations_made"], report["registrations_held"]) == (4, 1)


def test_chance_follows_the_seed(selfcheck):
    first, again, other = (selfcheck("first_stadd", seed=seed) for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("client", ["patient", "strong_last_byte"])
def test_a_client_that_waits_gets_its_data(selfcheck, client):
    assert selfcheck("transfer", client) == {"wrong": 0}


@pytest.mark.parametrize("client", ["overwrites_early", "reads_after_tcq", "last_byte"])
def test_a_client_that_cuts_a_corner_gets_wrong_data(selfcheck, client):
    assert selfcheck("transfer", client)["wrong"] > 0


@pytest.mark.parametrize(
    ("variant", "swapped"),
    [
        ("one_path", {"data_swapped"}),
        ("strong", set()),
        ("two_paths", {"data_swapped", "remote_swapped", "local_swapped"}),
    ],
)
def test_only_the_promised_orders_hold(selfcheck, variant, swapped):
    seen = selfcheck("order", variant)
    assert {name for name, count in seen.items() if count} == swapped
    assert selfcheck.reports()[0]["out_of_order"] == seen["data_swapped"]


def test_a_notice_holds_no_more_than_is_promised(selfcheck):
    assert selfcheck("notices") == {
        "path_changes_id": True,
        "remote_type": 1,
        "remote_names_sender": True,
        "end": 356,
        "edata": 255,
        "local_type": 0,
        "local_names_default_id": True,
        "garbage": True,
    }


@pytest.mark.parametrize(("settings", "depth"), [({}, 4), ({"toq": 1}, 1)])
def test_finished_puts_without_notices_fill_the_toq(selfcheck, settings, depth):
    seen = selfcheck("busy", **settings)
    assert seen == {"taken": depth, "refusal": BUSY, "poll": NOT_FOUND, "after_poll": 0}
    assert selfcheck.reports()[0]["busy_returns"] == 1


def test_mrq_overflow_aborts(selfcheck):
    assert selfcheck("flood", "requested", mrq=8) == {"waiting": 8}
    assert "MRQ Overflow" in selfcheck.complaint("flood", "requested", mrq=7)


def test_notices_can_come_unrequested(selfcheck):
    assert selfcheck("flood") == {"waiting": 0}
    assert selfcheck("flood", unrequested_notices=1) == {"waiting": 8}


def test_bad_ranges_surface_in_a_later_poll(selfcheck):
    assert selfcheck("ranges") == {
        "source_start": TCQ_STADD,
        "source_end": TCQ_LENGTH,
        "destination_start": MRQ_RMT_STADD,
        "destination_end": MRQ_RMT_LENGTH,
        "read_only": MRQ_RMT_MEMORY,
        "untouched": True,
        "at_target": NOT_FOUND,
    }


def test_a_dead_peer_gives_an_error_or_silence(selfcheck):
    assert selfcheck("dead_peer") == {"alive": 0, "dead": MRQ_PEER, "names_peer": True}
    seen = selfcheck("dead_peer", "briefly", dead="silent")
    assert seen == {"alive": 0, "dead": NOT_FOUND, "names_peer": False}


def test_the_interface_can_be_broken(selfcheck):
    assert selfcheck("broken") == {"arrival": 0, "flipped": 0}
    assert selfcheck("broken", fault="corrupt") == {"arrival": 0, "flipped": 1}
    assert selfcheck("broken", "briefly", fault="drop")["arrival"] == NOT_FOUND
    assert selfcheck("identity") == {"major": 1, "max_put": 2**24 - 1}
    assert selfcheck("identity", fault="version") == {"major": 2, "max_put": 2**24 - 1}
    assert selfcheck("identity", fault="caps") == {"major": 1, "max_put": 65535}


@pytest.mark.parametrize(
    ("scenario", "complaint"),
    [
        ("release source", "deregistered while a put from it is in flight"),
        ("release destination", "deregistered while a put to it is in flight"),
        ("release vcq", "VCQ is freed while a put from it is in flight"),
        ("unmapped", "is not mapped"),
        ("threads plain", "not THREAD_SAFE"),
        ("threads plain_apart", "not THREAD_SAFE"),
        ("threads exclusive", "not THREAD_SAFE"),
        ("lifetime before", "before MPI_Init"),
        ("lifetime after", "after MPI_Finalize"),
    ],
)
def test_misuse_aborts(selfcheck, scenario, complaint):
    assert complaint in selfcheck.complaint(*scenario.split(), exclusive_cqs=1)


@pytest.mark.parametrize(
    "scenario", ["release patient", "threads safe", "threads exclusive_apart", "lifetime within"]
)
def test_the_proper_use_beside_it_does_not(selfcheck, scenario):
    done = selfcheck.run(*scenario.split(), exclusive_cqs=1)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_child_lacks_registered_pages_and_may_not_call(selfcheck):
    assert selfcheck("children") == {
        "registered": False,
        "still_overlapped": False,
        "released": True,
        "signal_of_calling_child": signal.SIGABRT,
    }


@pytest.mark.parametrize(("variant", "kept"), [("plain", True), ("padded", False)])
def test_padding_scrambles_the_rest_of_the_line(selfcheck, variant, kept):
    seen = selfcheck("padding", variant)
    assert seen == {"data": True, "rest_of_line": kept, "other_lines": True}


@pytest.mark.parametrize(("variant", "unaligned"), [("apart", 0), ("shared", 20)])
def test_destinations_that_share_a_line_are_reported(selfcheck, variant, unaligned):
    selfcheck("lines", variant)
    [report] = selfcheck.reports()
    assert report["unaligned_destinations"] == unaligned
    assert (report["shared_lines"] > 0) == (variant == "shared")


def test_the_thread_sanitizer_tells_right_clients_from_wrong(tmp_path_factory):
    selfcheck = build_sanitized(tmp_path_factory, "thread")
    assert selfcheck("ring") == {"wrong": 0}
    assert "data race" in selfcheck.run("transfer", "overwrites_early").stderr


def test_the_address_sanitizer_finds_nothing(tmp_path_factory):
    selfcheck = build_sanitized(tmp_path_factory, "address")
    assert selfcheck("ring") == {"wrong": 0}
    assert selfcheck("ranges")["untouched"]


@pytest.mark.skipif(
    not (shutil.which("aarch64-linux-gnu-gcc") and shutil.which("qemu-aarch64")),
    reason="needs aarch64-linux-gnu-gcc and qemu-aarch64",
)
def test_it_works_linked_statically_for_aarch64(tmp_path_factory):
    selfcheck = build_as_one(
        tmp_path_factory, "-static", compiler="aarch64-linux-gnu-gcc", emulator=["qemu-aarch64"]
    )
    assert selfcheck("ring") == {"wrong": 0}
    assert selfcheck("dead_peer")["dead"] == MRQ_PEER
