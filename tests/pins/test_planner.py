"""`plan --json`. A better model may change these on purpose, and a tidier one may not."""

import json
from pathlib import Path

import pytest

from fugaku_llm.bundle import ROOT
from fugaku_llm.cli import main

VARIANTS = {
    "preset": {},
    "pipeline": {"parallel": {"tensor": 2, "pipeline": 4, "data": 8, "recompute": [0]}},
    "one-stage-each": {"parallel": {"pipeline": 12, "data": 64}, "train": {"micro_batch": 1}},
    "zero-2": {"parallel": {"data": 8, "zero": 2}, "train": {"precision": "bf16"}},
    "zero-3": {"parallel": {"tensor": 3, "data": 8, "zero": 3}},
    "torch": {"train": {"kernels": "torch"}, "model": {"dropout": 0.1}},
}


def planned(capsys, preset, *words):
    file = ROOT / f"config/presets/{preset}.yaml"
    main(["plan", str(file), *words, "--machine", "fugaku", "--json"])
    figures = json.loads(capsys.readouterr().out)
    for kind in {"layouts", "smaller_layouts"} & figures.keys():
        figures[kind] = figures[kind][:3]
    return {key: figures[key] for key in figures if key not in ("assumptions", "problems")}


@pytest.mark.usefixtures("workdir")
def test_both_presets(pinned, capsys):
    found = {"fugaku-13b": planned(capsys, "fugaku-13b", "--nodes", "13824")}
    for name, changes in VARIANTS.items():
        Path("changes.json").write_text(json.dumps(changes))
        found[f"wikipedia-124m {name}"] = planned(capsys, "wikipedia-124m", "changes.json")
    pinned("planner", found)
