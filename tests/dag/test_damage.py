"""Deleted, truncated and altered files in the store."""

import json
import os
import shutil
from pathlib import Path

import pytest

from fugaku_llm.corpus.clean_text import read_texts
from fugaku_llm.corpus.jobs import JobGraph
from fugaku_llm.dag.damage import mend_store
from fugaku_llm.dag.node import Node
from fugaku_llm.errors import UserError
from fugaku_llm.store import fingerprints
from fugaku_llm.store.locks import FileLock
from fugaku_llm.store.usage import lock_file
from tests.dag.stores import (
    as_first_release,
    files_of,
    flip_a_bit,
    make_data,
    plan_of,
    pretend_training,
    truncate,
)

pytestmark = pytest.mark.usefixtures("workdir")

WEIGHTS = "ranks-000/000000.safetensors"
# What a result depends on directly, and what matters only once the final text is lost too.
FINAL = [
    "corpus-*/train-00001.parquet",
    "corpus-*/0.json",
    "tokenizer-*/tokenizer.model",
    "shards-*/train-00000.bin",
    "shards-*/train-00001.idx",
    "shards-*/part-00000.json",
    "mixture-*/counts-0.npy",
]
WORKING = [
    "normalize-*/00001.parquet",
    "read-*/00000.json",
    "duplicates-*/0.npy",
    "heldout-*/*.npy",
]


def stored(pattern):
    (path,) = Path("store").glob(pattern)
    return path


def data_of(plan):
    folders = [node.artifact.path for node in plan.tokens.nodes(plan.corpus)]
    files = files_of(plan.corpus.sources[0].artifact.path, *folders)
    return {path: path.suffix == ".json" or content for path, content in files.items()}


def recover(plan):
    mend_store(plan, dry_run=False)
    return make_data(plan)


@pytest.mark.parametrize(
    ("harm", "old"),
    [
        pytest.param(truncate, False, marks=pytest.mark.full),
        pytest.param(truncate, True, marks=pytest.mark.full),
        pytest.param(Path.unlink, False, marks=pytest.mark.full),
        pytest.param(Path.unlink, True, marks=pytest.mark.full),
        (flip_a_bit, False),
    ],
)
def test_every_kind_of_data_file_is_made_again(harm, old):
    plan = make_data(plan_of())
    expected = data_of(plan)
    for pattern in FINAL + WORKING:
        if harm is flip_a_bit and pattern.endswith(".json"):
            continue
        if old:
            as_first_release()
        harm(stored(pattern))
        if pattern in WORKING:
            shutil.rmtree(plan.corpus.sources[0].artifact.path)
        assert data_of(recover(plan)) == expected, pattern


@pytest.mark.parametrize("old", [False, True])
def test_a_sound_store_is_left_alone_even_when_copied(old, caplog, monkeypatch):
    plan = pretend_training(make_data(plan_of()))
    if old:
        as_first_release()
    else:
        with monkeypatch.context() as patch:
            patch.setattr(fingerprints, "sha256_of_file", lambda path: pytest.fail(f"read {path}"))
            mend_store(plan, dry_run=False)
    for path in Path("store").rglob("*"):
        os.utime(path, (0, 0))
    before = files_of(*Path("store").glob("*-*"))
    caplog.clear()
    mend_store(plan, dry_run=False)
    assert files_of(*Path("store").glob("*-*")) == before and not caplog.text


@pytest.mark.full
def test_working_files_may_be_deleted_until_they_are_needed():
    plan = make_data(plan_of(corpus={"part_bytes": 1_500}))
    graph, heldout = JobGraph(plan.corpus), plan.corpus.heldout.artifact
    gathered = next(f for f in graph.inputs(str(heldout.manifest)) if f.parent.name == "gathered")
    gathered.parent.mkdir()
    gathered.touch()
    expected = data_of(plan)
    shutil.rmtree(stored("normalize-*"))
    mend_store(plan, dry_run=False)
    assert heldout.finished and gathered.exists()
    stored("corpus-*/train-00003.parquet").unlink()
    mend_store(plan, dry_run=False)
    assert not heldout.finished and not gathered.exists()
    assert data_of(make_data(plan)) == expected


def test_two_downloads_that_differ_are_never_mixed():
    Path("rows.py").write_text(
        "import pathlib\n"
        "def rows():\n"
        "    word = pathlib.Path('word').read_text()\n"
        "    return (f'{word} {n}' for n in range(40))\n"
    )
    Path("word").write_text("first")
    sources = [{"name": "mine", "use": "rows.py:rows", "expected_bytes": 20_000}]
    plan = make_data(plan_of(sources=sources, tokenizer={"vocab_size": 300}))
    for pattern in ("download-*/*.zst", "read-*/00001.parquet", "corpus-*/train-00001.parquet"):
        truncate(stored(pattern))
    Path("word").write_text("later")
    texts = read_texts(recover(plan).corpus.sources[0], "train")
    assert {text.split()[0] for text in texts} == {"later"}


def test_a_damaged_file_is_not_reused_through_another_folders_link():
    def named(name):
        return plan_of(sources=[{"name": name, "path": "en60.jsonl"}])

    plan_of()
    first = make_data(named("a"))
    shard = stored("shards-*/train-00000.bin")
    texts, tokens = list(read_texts(first.corpus.sources[0], "train")), shard.read_bytes()
    flip_a_bit(stored("corpus-*/train-00000.parquet"))
    flip_a_bit(shard)
    second = recover(named("b"))
    assert list(read_texts(second.corpus.sources[0], "train")) == texts
    assert (second.tokens.sources[0].artifact.path / shard.name).read_bytes() == tokens


def test_a_dry_run_and_a_running_job_keep_their_files(caplog):
    plan = make_data(plan_of())
    shard, marker = stored("shards-*/train-00000.bin"), plan.tokens.markers[0]
    truncate(shard)
    mend_store(plan, dry_run=True)
    assert str(shard) in caplog.text
    job = FileLock(lock_file(marker))
    job.acquire()
    mend_store(plan, dry_run=False)
    assert shard.exists() and marker.exists()
    job.release()
    mend_store(plan, dry_run=False)
    assert not marker.exists()


def test_a_users_edit_is_kept_aside(caplog):
    plan = pretend_training(plan_of())
    (plan.export.path / "config.json").write_text("mine")
    mend_store(plan, dry_run=False)
    aside = stored("damaged/model-*/config.json")
    assert aside.read_text() == "mine" and str(aside) in caplog.text
    assert plan.train.artifact.finished and not plan.export.finished


@pytest.mark.parametrize("name", ["../../precious", "out/precious"])
def test_a_record_cannot_have_files_moved_from_outside_its_folder(name):
    plan = pretend_training(plan_of())
    Path("precious").write_text("mine")
    (plan.export.path / "out").symlink_to(Path.cwd())
    record = {"format_version": 1, "folder_contents": {name: [0, 0, None]}}
    plan.export.manifest.write_text(json.dumps(record))
    if name.startswith("out"):
        with pytest.raises(UserError, match="behind a link"):
            mend_store(plan, dry_run=False)
    else:
        mend_store(plan, dry_run=False)
        assert not plan.export.finished
    assert Path("precious").read_text() == "mine"


def test_metrics_come_back_from_the_checkpoint_without_a_job():
    plan = pretend_training(plan_of())
    before = plan.train.folder.metrics.read_bytes()
    truncate(plan.train.folder.metrics)
    mend_store(plan, dry_run=False)
    assert plan.train.folder.metrics.read_bytes() == before and plan.train.artifact.finished


def test_a_lost_last_checkpoint_is_trained_again_only_when_the_export_needs_it(caplog):
    plan = pretend_training(plan_of())
    folder = plan.train.folder
    truncate(folder.checkpoint(4) / WEIGHTS)
    checkpoints = files_of(folder.path / "checkpoints")
    mend_store(plan, dry_run=False)
    assert plan.train.artifact.finished and f"{folder.checkpoint(4) / WEIGHTS}" in caplog.text
    (plan.export.path / "model.safetensors").unlink()
    mend_store(plan, dry_run=False)
    assert not plan.train.artifact.finished
    assert files_of(folder.path / "checkpoints") == checkpoints


def test_the_only_copy_of_the_weights_is_never_put_at_risk():
    plan = pretend_training(plan_of())
    shutil.rmtree(plan.train.folder.path / "checkpoints")
    truncate(plan.export.path / "config.json")
    before = files_of(plan.export.path, plan.train.folder.path)
    with pytest.raises(UserError, match=f"delete {plan.train.artifact.manifest} to train again"):
        mend_store(plan, dry_run=False)
    assert files_of(plan.export.path, plan.train.folder.path) == before


def test_only_unfinished_work_waits_for_a_lost_input():
    plan, inputs = plan_of(), [Path("en60.jsonl"), Path("lost")]
    node = Node("export_model", plan.export, needs=inputs, costly=True)
    assert node.awaited() == inputs
    pretend_training(plan)
    assert node.awaited() == inputs[:1] and node._replace(costly=False).awaited() == inputs
