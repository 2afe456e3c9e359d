"""Finds damaged files in the store before the jobs are chosen, and has them made again.

Every node is checked against its manifest, so a new stage needs nothing here.
Trained weights are the exception: they are never touched, nor silently trained again from scratch.
"""

import shutil
from functools import partial
from pathlib import Path

from fugaku_llm.corpus.damage import mend_corpus
from fugaku_llm.dag.legacy_manifests import stage_files
from fugaku_llm.dag.plan import Plan
from fugaku_llm.errors import UserError
from fugaku_llm.progress import log
from fugaku_llm.store import Artifact, atomic_path
from fugaku_llm.store.contents import looks_whole
from fugaku_llm.store.locks import is_held
from fugaku_llm.store.mending import Mender, Result, find_damage
from fugaku_llm.train.checkpoints.index import METRICS, evident_damage
from fugaku_llm.train.folder import RunFolder
from fugaku_llm.train.starting_point import StartingPoint


def mend_store(plan: Plan, *, dry_run: bool) -> None:
    mender, start, results = Mender(dry_run=dry_run), plan.train.start, []
    spared = start.artifact if start and _is_only_copy(start) else None
    try:
        for node in plan.nodes():
            if node.run:
                _mend_run(node.artifact, node.run.export, mender)
            elif node.target != "corpus" and node.artifact != spared:
                results += [
                    Result(file, partial(stage_files, node.artifact)) for file in node.outputs
                ]
        mend_corpus(plan.corpus, mender)
        mender.mend(results)
    finally:
        mender.report()


def _result_of(artifact: Artifact) -> Result:
    return Result(artifact.manifest, partial(stage_files, artifact))


def _damage_of(artifact: Artifact) -> list[Path]:
    return next(iter(find_damage([_result_of(artifact)]).values()), [])


def _is_only_copy(start: StartingPoint) -> bool:
    """Whether the run that a starting point was taken from can no longer supply it."""
    if start.step is None or not (damaged := _damage_of(start.artifact)):
        return False
    original = RunFolder(Path(start.location)).checkpoint(start.step)
    if not evident_damage(original):
        return False
    log.warning(
        "%s is damaged, and cannot be copied from %s again. Restore either from a backup, or "
        "point model.init_from at another checkpoint, which starts a new run.",
        damaged[0],
        original,
    )
    return True


def _mend_run(run: Artifact, model: Artifact, mender: Mender) -> None:
    folder = RunFolder(run.path)
    if is_held(folder.lock):
        return
    if not run.finished:
        # The trainer judges its own checkpoints, and takes the metrics from them.
        if folder.started and not looks_whole(folder.description):
            mender.set_aside(folder.description)
        return
    damaged, saved = _damage_of(run), folder.checkpoints()
    steps = max(saved, default=0) if run.manifest in damaged else run.facts()["steps"]
    last = folder.checkpoint(steps)
    if not (problem := evident_damage(last)):
        if damaged == [folder.metrics]:
            _restore_metrics(folder, last, mender)
        else:
            mender.mend([_result_of(run)])
        return
    earlier = max((step for step in saved if step < steps), default=0)
    way_out = f"Restore it, or delete {run.manifest} to train again from step {earlier:,}."
    if model.finished and not _damage_of(model) and run.manifest not in damaged:
        log.warning("%s. The exported model is sound, and stays in use. %s", problem, way_out)
    elif earlier:
        log.warning("%s, so training goes back to the last good checkpoint.", problem)
        mender.mend([_result_of(run)])
        mender.retract(run.manifest)
    else:
        raise UserError(f"{problem}, and the model cannot be exported without it. {way_out}")


def _restore_metrics(folder: RunFolder, checkpoint: Path, mender: Mender) -> None:
    """The training job would do the same, but on a cluster it would wait for all its nodes."""
    mender.set_aside(folder.metrics)
    if not mender.dry_run:
        with atomic_path(folder.metrics) as draft:
            shutil.copyfile(checkpoint / METRICS, draft)
