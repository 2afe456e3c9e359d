import logging
import os
from pathlib import Path

import pytest
from hypothesis import settings

from fugaku_llm.progress import log

REPOSITORY = Path(__file__).parents[1]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """Published corpora, which are too large and too variously licensed to commit."""
    folder = Path(os.environ.get("FUGAKU_LLM_TEST_DATA", REPOSITORY.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("needs the real corpora: set FUGAKU_LLM_TEST_DATA to their folder")
    return folder


@pytest.fixture
def workdir(tmp_path, monkeypatch):
    """An empty working directory, where `store/` and `results/` appear."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(autouse=True)
def untouched_logging():
    """A command run in this process redirects our log, which would hide it from `caplog`."""
    yield
    log.handlers, log.propagate = [], True
    log.setLevel(logging.NOTSET)
