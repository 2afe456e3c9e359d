import pytest

from fugaku_llm.kernels.native import supported_instruction_sets


@pytest.fixture(scope="session", params=supported_instruction_sets())
def instruction_set(request):
    """Every one that this processor runs, not only the best."""
    return request.param


@pytest.fixture
def config_home(tmp_path, monkeypatch):
    """Keeps the tests away from the user's stored block sizes."""
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    return tmp_path
