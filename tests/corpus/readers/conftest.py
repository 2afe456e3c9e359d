import pytest


@pytest.fixture(autouse=True)
def _in_empty_folder(workdir):
    """Resolving a source writes to `store/`."""
