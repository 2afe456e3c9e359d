"""An upgrade must not orphan a store, nor mix old keys with new ones."""

import hashlib
from pathlib import Path

from tests.corpus.harness import build, japanese, source


def test_artifact_names_keys_and_the_split_stay_as_released(workdir):
    Path("mine.py").write_text("def keep(documents):\n    yield from documents\n")
    Path("set.jsonl").write_text('{"question": "What is the longest river in Japan?"}')
    stages = ["normalize", "language", "quality", "pii", "dedup", "mine.py:keep", "near_dedup"]
    stages.append({"use": "decontaminate", "paths": "set.jsonl"})
    texts = [japanese(n, 4 + 3 * n) for n in range(9)]
    built = build([source("a", texts, language="ja")], stages, heldout_share=0.01)
    [only] = built.sources
    keys = b"".join(file.read_bytes() for file in sorted(Path("store").glob("*/*.keys")))
    assert {
        "content": only.content,
        "folder": only.artifact.digest,
        "steps": only.passes[-1].artifact.digest,
        "keys": hashlib.sha256(keys).hexdigest()[:16],
        "held out": only.artifact.facts()["valid"]["bytes"],
    } == {
        "content": "f67bf4b5da459522",
        "folder": "ca231546717b8342",
        "steps": "31471dcd6162c87f",
        "keys": "e6770a3596e17c90",
        "held out": 501,
    }
