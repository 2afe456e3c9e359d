import subprocess
from pathlib import Path

import pytest

from fugaku_llm.collectives.transports.utofu import LIBRARY_VARIABLE
from tests.collectives.launch import find_tool


@pytest.fixture(scope="session")
def utofu_library(tmp_path_factory):
    library = tmp_path_factory.mktemp("standin") / "libtofucom.so"
    sources = Path(__file__).parent.glob("utofu/standin/*.c")
    flags = ["-O2", "-shared", "-fPIC", "-pthread"]
    subprocess.run([find_tool("cc"), *flags, *sources, "-ldl", "-o", library], check=True)
    return library


@pytest.fixture
def utofu(utofu_library, tmp_path_factory, monkeypatch):
    """Processes started from now on find the stand-in. Gives the folder of its reports."""
    folder = tmp_path_factory.mktemp("fabric")
    monkeypatch.setenv(LIBRARY_VARIABLE, str(utofu_library))
    monkeypatch.setenv("UTOFU_STANDIN_DIR", str(folder))
    monkeypatch.setenv("UTOFU_STANDIN_REPORT", "1")
    return folder
