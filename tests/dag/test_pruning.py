"""`fugaku-llm prune`."""

import shutil
from pathlib import Path

import pytest

from fugaku_llm.cli import main
from fugaku_llm.cluster import slurm_plugin
from fugaku_llm.cluster.ledger import Entry
from fugaku_llm.dag.damage import mend_store
from fugaku_llm.dag.pruning import bytes_freed
from fugaku_llm.store.artifact import artifacts_in
from fugaku_llm.store.usage import use_plan
from tests.dag.stores import (
    as_first_release,
    files_of,
    make_data,
    name_run,
    plan_of,
    pretend_training,
)

pytestmark = pytest.mark.usefixtures("workdir")


def prune(*words):
    main(["prune", *words])


def folders_of(plan):
    return {a.path for a in artifacts_in(plan.model_dump(mode="json")) if a.path.exists()}


def stage_folders():
    return {path for path in Path("store").glob("*-*") if path.name != "shard-catalogue"}


@pytest.fixture
def old():
    return name_run(make_data(plan_of(documents=30)))


@pytest.fixture
def new(old):
    return name_run(make_data(plan_of(documents=40)))


@pytest.mark.parametrize("first_release", [False, True])
def test_it_lists_first_and_then_leaves_just_what_the_run_needs(old, new, first_release, capsys):
    if first_release:
        as_first_release()
    before, stale, kept = files_of("store"), folders_of(old), files_of(*folders_of(new))
    prune()
    listed = capsys.readouterr().out
    assert files_of("store") == before
    assert {Path(word) for word in listed.split() if word.startswith("store/")} == stale
    prune("--delete")
    assert files_of(*stage_folders()) == kept
    mend_store(old, dry_run=False)
    assert files_of(*folders_of(make_data(old))).keys() >= {p for p in before if p.parent in stale}


def test_what_it_does_not_understand_stays(old, new):
    strangers = [Path("store", name) for name in ("judge-cache", "future-0123456789abcdef")]
    for folder in strangers:
        folder.mkdir()
    prune("--delete", "--old-weights")
    assert stage_folders() == folders_of(new) | set(strangers)


@pytest.mark.parametrize("checkpoints", [True, False])
def test_an_earlier_runs_weights_go_only_on_request(old, new, checkpoints, capsys):
    pretend_training(old)
    if not checkpoints:
        shutil.rmtree(old.train.artifact.path / "checkpoints")
    before = stage_folders()
    prune("--delete")
    assert stage_folders() == before and str(old.train.artifact.path) in capsys.readouterr().out
    prune("--delete", "--old-weights")
    assert stage_folders() == folders_of(new)


def queue_job(plan_file):
    entry = Entry(name="pre-abc123", rule="pretrain", scheduler="pjm", keys=["key"]).save()
    entry.folder.mkdir(exist_ok=True)
    entry.script.write_text(f"exec python pretrain.py {plan_file}\n")


@pytest.mark.parametrize("start_job", [use_plan, queue_job])
def test_the_plan_of_a_running_or_queued_job_is_spared(old, new, start_job):
    start_job(old.write())
    before = stage_folders()
    prune("--delete", "--old-weights")
    assert stage_folders() == before
    with pytest.raises(SystemExit, match="'test' is going"):
        prune("--delete", "--forget", "test")


def test_a_folder_that_a_config_names_is_spared(old, new):
    name_run(plan_of("other", tokenizer={"path": f"{old.tokens.tokenizer.path}/tokenizer.model"}))
    prune("--delete")
    assert folders_of(old) == {old.tokens.tokenizer.path}


def test_forgetting_a_run_keeps_the_users_files_and_other_runs(old):
    other = name_run(make_data(plan_of("other", documents=40)))
    Path("results/test/notes.txt").write_text("mine")
    prune("--delete", "--forget", "test")
    assert stage_folders() == folders_of(other)
    assert list(Path("results/test").iterdir()) == [Path("results/test/notes.txt")]
    with pytest.raises(SystemExit, match="no run named 'test'"):
        prune("--forget", "test")
    name_run(plan_of("third", tokenizer={"path": "results/other/tokenizer/tokenizer.model"}))
    with pytest.raises(SystemExit, match="'third' uses results/other"):
        prune("--forget", "other")


def test_it_refuses_to_guess_what_a_run_needs(old, new):
    new.write().write_text("{")
    before = stage_folders()
    with pytest.raises(SystemExit, match="missing or damaged"):
        prune("--delete")
    assert stage_folders() == before


def test_a_file_with_a_link_elsewhere_frees_nothing():
    a, b = Path("a"), Path("b")
    for folder in (a, b):
        folder.mkdir()
    (a / "file").write_text("12345")
    (b / "file").hardlink_to(a / "file")
    assert bytes_freed([a]) == {a: 0} and sum(bytes_freed([a, b]).values()) == 5


def test_intermediate_files_go_only_behind_a_finished_corpus(old):
    corpus = old.corpus
    steps = {step.artifact.path for source in corpus.sources for step in source.steps}
    manifest = corpus.outputs[0].rename("aside")
    prune("--delete", "--intermediate")
    assert steps <= stage_folders()
    manifest.rename(corpus.outputs[0])
    prune("--delete")
    assert steps <= stage_folders()
    prune("--delete", "--intermediate")
    left = files_of(*stage_folders())
    assert not steps & stage_folders()
    mend_store(old, dry_run=False)
    assert files_of(*stage_folders()) == left and old.train.mixture.finished


@pytest.mark.parametrize("waiting", [True, False])
def test_a_plan_is_spared_while_slurm_has_jobs_from_here(old, new, monkeypatch, waiting):
    slurm_plugin.note_plan(old.write())
    monkeypatch.setattr(slurm_plugin, "jobs_from_here", lambda prefix: ["7"] * waiting)
    prune("--delete", "--old-weights")
    assert old.tokens.mixture.finished == waiting
