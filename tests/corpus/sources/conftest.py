import pytest


@pytest.fixture(autouse=True)
def _in_empty_folder(workdir):
    """Resolving a source writes to `store/`."""


@pytest.fixture(autouse=True)
def _no_proxy_for_loopback(monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.setenv(name, "127.0.0.1")
