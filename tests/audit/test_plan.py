"""What `plan` makes of the site's rules and quota."""

import json
import subprocess
from pathlib import Path

import pytest

from fugaku_llm.bundle import ROOT
from fugaku_llm.cli import main
from fugaku_llm.config.stages import BUILT_IN_STAGES
from fugaku_llm.errors import UserError
from tests.cluster.test_profiles import placement
from tests.planner.test_command import PRESET, plan  # noqa: F401
from tests.workflow.project import Project

# ruff: noqa: F811

FOLDERS = {
    "working text": [f"{stage}-*/*.parquet" for stage in ("read", *BUILT_IN_STAGES)],
    "keys": ["dedup-*", "near_dedup-*", "duplicates-*"],
    "text": ["corpus-*"],
    "shards": ["shards-*"],
    "checkpoints": ["train-*/checkpoints"],
    "model": ["model-*"],
}


@pytest.mark.parametrize("preset", ["fugaku-13b", "llama-8b-japanese"])
def test_the_large_presets_keep_to_every_rule(plan, preset):
    figures = plan(str(ROOT / f"config/presets/{preset}.yaml"))
    assert len(figures["audit"]) == 6 and figures["fits"]
    assert all(row["count"] <= row["limit"] for row in figures["audit"])


def test_no_crowd_grows_with_the_copies(plan):
    crowds = []
    for data in (1024, 1536):
        changes = {"parallel": {"data": data, "shape": None}, "train": {"global_batch": 6144}}
        crowds.append([row["count"] for row in plan(PRESET, **changes)["audit"][:-1]])
    assert crowds[0] == crowds[1]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"site": {"python": "/bin/sh"}}, "13,824 nodes per file (the files of site.python)"),
        ({"parallel": {"transport": "gloo"}}, "13,824 nodes per file (rank 0's address)"),
        ({"corpus": {"part_bytes": 1e7, "max_parts": 10_000}}, "entries per folder"),
    ],
)
def test_a_run_that_would_break_a_rule_is_refused(plan, changes, words):
    figures = plan(PRESET, **changes)
    assert not figures["fits"] and words in " ".join(figures["problems"])
    with pytest.raises(UserError) as refusal:
        placement(Path(PRESET), **changes).resources("pretrain", 1, str)
    assert words in str(refusal.value)


def test_the_13b_run_is_told_how_much_to_apply_for(plan):
    (warning,) = plan(PRESET)["warnings"]
    assert "the quota is 5.0 TiB" in warning and "Apply for 7.0 TiB" in warning
    assert "prune --intermediate" in warning
    assert plan(PRESET, site={"quota_gib": 7168})["warnings"] == []


def test_a_preset_means_the_same_in_a_project(plan, capsys):
    alone = plan(PRESET)
    main(["init"])
    capsys.readouterr()
    assert plan("config/presets/fugaku-13b.yaml") == alone


@pytest.mark.full
def test_each_kind_of_disk_use_is_within_a_fifth_of_du(real_data, tmp_path):
    project = Project.create(tmp_path)
    sources = [
        {"name": "ja", "path": str(real_data / "ja/aozora"), "format": "aozora", "language": "ja"},
        {"name": "en", "path": str(real_data / "en/gutenberg"), "language": "en"},
    ]
    project.configure(
        sources=sources,
        stages=["normalize", "language", "quality", "pii", "dedup", "near_dedup"],
        tokenizer={"vocab_size": 4096},
        model={"hidden": 128},
        train={"steps": 6, "save_every": 2},
    )
    planned = json.loads(project.cli("plan", "my.yaml", "--json"))["disk_bytes"]
    project.snakemake("export")
    shares = {}
    for kind, patterns in FOLDERS.items():
        paths = [path for pattern in patterns for path in tmp_path.glob(f"store/{pattern}")]
        used = int(subprocess.check_output(["du", "-cB1", *paths]).split()[-2])
        print(f"{kind}: planned {planned[kind]:,}, du {used:,}")
        shares[kind] = planned[kind] / used
    assert shares == pytest.approx(dict.fromkeys(FOLDERS, 1), rel=0.2)
