import hashlib
import os
from pathlib import Path

import pytest

from fugaku_llm.errors import UserError
from tests.corpus.readers.reading import read_source, save
from tests.corpus.readers.test_containers import as_tar, as_zip


@pytest.fixture(autouse=True)
def _index_is_a_local_folder(monkeypatch, workdir):
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(workdir / "index"))


def publish(tag, text):
    wheel = as_zip(
        {
            "demo/story.txt": text,
            "demo/__init__.py": "raise SystemExit",
            "demo-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: demo\nVersion: 1.0\n"
            "Requires-Dist: absent\n",
            "demo-1.0.dist-info/WHEEL": f"Wheel-Version: 1.0\nTag: {tag}\n",
        }
    )
    save(f"index/demo-1.0-{tag}.whl", wheel)
    return {"pin": "demo==1.0", "sha256": hashlib.sha256(wheel).hexdigest()}


def test_the_pinned_wheel_is_fetched_whatever_this_machine_is():
    publish("py3-none-any", "for this machine")
    package = publish("cp39-cp39-win32", "pinned") | {"platform": "win32", "python": "3.9"}
    [document], _ = read_source(packages=[package], members="**/*.txt")
    assert document.text == "pinned"


def test_a_wheel_with_another_checksum_is_refused():
    package = publish("py3-none-any", "first")
    publish("py3-none-any", "replaced")
    with pytest.raises(UserError, match=f"(?s)demo==1.0.*{package['sha256']}"):
        read_source(packages=[package])
    assert not list(Path("store").glob("*/manifest.json"))


def test_a_source_package_is_never_built(workdir):
    setup = f"open({str(workdir / 'ran')!r}, 'w')".encode()
    archive = as_tar({"demo-1.0/setup.py": setup})
    save("index/demo-1.0.tar", archive)
    with pytest.raises(UserError, match="No matching distribution"):
        read_source(packages=[{"pin": "demo==1.0", "sha256": hashlib.sha256(archive).hexdigest()}])
    assert not Path("ran").exists()
