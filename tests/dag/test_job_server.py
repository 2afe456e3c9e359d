"""A forked job behaves as one that the shell has started."""

import json
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from fugaku_llm.dag.job_server import JobServer

SLEEPER = """
import os, pathlib, time
pathlib.Path("draft").write_text(str(os.getpid()))
os.rename("draft", "pid")
time.sleep(60)
"""


@pytest.fixture
def server(workdir):
    server = JobServer(["numpy.random", "no_such_module"])
    yield server
    server.stop()


def run(server, code, *words, **variables):
    Path("job.py").write_text(code)
    return server.run(["job.py", *words], variables)


def sleeping_job():
    while not Path("pid").exists():
        time.sleep(0.01)
    return psutil.Process(int(Path("pid").read_text()))


def test_a_job_has_its_own_words_variables_and_random_numbers(server):
    code = """if __name__ == "__main__":
        import atexit, json, numpy, os, sys
        seen = [sys.argv[1:], os.environ.get("A"), numpy.random.random()]
        atexit.register(lambda: open("seen", "a").write(json.dumps(seen) + "\\n"))
    """
    assert (run(server, code, "猫 'a'", A="1"), run(server, code)) == (0, 0)
    first, second = map(json.loads, Path("seen").read_text().splitlines())
    assert (first[:2], second[:2]) == ([["猫 'a'"], "1"], [[], None]) and first[2] != second[2]


@pytest.mark.parametrize(
    ("code", "status"),
    [("raise SystemExit(75)", 75), ("1 / 0", 1), ("import os; os.kill(os.getpid(), 9)", -9)],
)
def test_its_status_comes_back_and_the_next_job_runs(server, code, status):
    assert (run(server, code), run(server, "")) == (status, 0)


def test_sigterm_reaches_the_jobs_and_no_other_starts(server):
    with ThreadPoolExecutor() as pool:
        status = pool.submit(run, server, SLEEPER)
        job = sleeping_job()
        assert "job.py" in " ".join(job.cmdline())
        job.parent().terminate()
        assert status.result(30) == -signal.SIGTERM
    assert run(server, "open('ran', 'w')") == -signal.SIGTERM and not Path("ran").exists()


def test_a_job_whose_server_died_has_failed(server):
    with ThreadPoolExecutor() as pool:
        status = pool.submit(run, server, SLEEPER)
        job = sleeping_job()
        os.kill(job.ppid(), signal.SIGKILL)
        assert status.result(30) == -signal.SIGKILL and not server.alive
    job.kill()
