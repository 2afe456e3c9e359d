import argparse
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from fugaku_llm.bench import collectives
from fugaku_llm.bench.collectives import timing
from fugaku_llm.bench.collectives.emulation import EmulatedTorus
from fugaku_llm.bench.collectives.forks import fork_ranks
from fugaku_llm.collectives.torus import Torus
from fugaku_llm.errors import UserError
from tests.collectives.launch import mpiexec


def bench(*words):
    parser = argparse.ArgumentParser()
    collectives.add_arguments(parser)
    return collectives.run(parser.parse_args(words))


@pytest.fixture(autouse=True)
def few_repeats(monkeypatch):
    monkeypatch.setattr(timing, "_MOST_REPEATS", 1)


@pytest.fixture
def namespaces():
    if not (shutil.which("ip") and shutil.which("tc")):
        pytest.skip("needs ip and tc (iproute2)")
    try:
        with EmulatedTorus(Torus.plain((2,)), 1e6):
            pass
    except UserError as error:
        pytest.skip(str(error))


def test_local_ranks_time_each_schedule_beside_the_native_one():
    result = bench("--ranks", "4", "--shape", "2x2", "--sizes", "4,64KiB")
    large = result.rows[result.rows.bytes == 65536].set_index("schedule")
    assert set(large.index) == {"native", "doubling", "halving", "plain-ring", "ring", "torus"}
    assert result.speedup == pytest.approx(large.ms["native"] / large.ms[large.chosen].item())
    assert result.basis == "measured"


@pytest.mark.full
def test_under_mpiexec_one_rank_reports():
    done = mpiexec(2, "-m", "fugaku_llm", "bench", "collectives", "--sizes", "4K")
    assert done.stdout.count("tofu collectives over shared memory") == 1, done.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--ranks", "1"], "at least 2 ranks"),
        (["--shape", "3x3"], "9 nodes"),
        (["--emulate", "3by3"], "not a torus shape"),
        (["--emulate", "9999x9999x9999"], "2 to 64 nodes"),
        (["--step"], "--emulate"),
    ],
)
def test_bad_arguments_are_refused_plainly(words, message):
    with pytest.raises(UserError, match=message):
        bench(*words)


@pytest.mark.parametrize("sizes", ["0", "6", "1T", "1M,", "-4"])
def test_bad_sizes_are_refused(sizes, capsys):
    with pytest.raises(SystemExit):
        bench(f"--sizes={sizes}")
    assert "such as 4K" in capsys.readouterr().err


@pytest.mark.full
def test_the_emulated_torus_has_four_limited_links_a_node_and_leaves_nothing(namespaces):
    def held():
        descriptors = [path for path in Path("/proc/self/fd").iterdir() if path.is_symlink()]
        names = [str(path.readlink()) for path in descriptors]
        return [name for name in names if name.startswith("net:")], own.readlink()

    def limits(rank, store):
        network.move_to(rank)
        return subprocess.check_output(["tc", "qdisc"], text=True).count("rate 8Mbit")

    own = Path("/proc/thread-self/ns/net")
    before = held()
    network = EmulatedTorus(Torus.plain((3, 3)), 8e6)
    with pytest.raises(RuntimeError, match="Rank 0 failed"), network:
        assert fork_ranks(9, limits) == [4] * 9
        fork_ranks(1, lambda rank, store: os._exit(1))
    assert held() == before


@pytest.mark.full
def test_every_schedule_sums_rightly_across_the_emulated_torus(namespaces):
    result = bench("--emulate", "3x3", "--sizes", "64K")
    assert result.basis == "emulated"
    assert len(result.rows) == 6 and (result.rows.modelled_ms > 0).all()


@pytest.mark.full
def test_both_collectives_train_alike_on_the_emulated_torus(namespaces):
    native, ours = bench("--emulate", "3", "--step").rows.last_loss
    assert ours == pytest.approx(native, rel=1e-4)


@pytest.mark.full
def test_the_modelled_table_compares_maps_schedules_and_published_times():
    rows = bench("--model").rows
    gradients = rows[rows.groups == "13B data"].set_index(["map", "schedule"]).ms
    assert gradients.idxmin() == ("ours", "torus")
    assert gradients.idxmax() == ("default", "plain-ring")
    assert rows.published_ms.count() == 8
