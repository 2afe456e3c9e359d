"""A job of pretraining or tuning, as seen from outside the ranks."""

import shutil
from contextlib import suppress
from functools import partial

from fugaku_llm.errors import Paused, UserError, plain_message
from fugaku_llm.store import atomic_path
from fugaku_llm.store.locks import is_held
from fugaku_llm.train.branches import join_trunk
from fugaku_llm.train.checkpoints.index import METRICS, DamagedCheckpoint, verified_index
from fugaku_llm.train.folder import RunFacts, RunFolder
from fugaku_llm.train.launch.exchange import Rank
from fugaku_llm.train.launch.supervisor import launch
from fugaku_llm.train.learning_rate import LearningRateSchedule
from fugaku_llm.train.save_timer import deadline_of
from fugaku_llm.train.tasks.base import Task


def train_on_rank(task: Task, deadline: float | None, rank: Rank) -> int:
    from fugaku_llm.train.loop import Loop  # Only the ranks pay for torch.

    return Loop(rank, task, deadline).run()


def _check_same_inputs(folder: RunFolder, now: RunFacts) -> None:
    """A hash cannot cover everything: a remote source or an imported module may have changed."""
    if not (folder.started and folder.checkpoints()):
        return
    before = folder.facts()
    for what, field in (("tokenizer", "tokenizer_checksum"), ("data", "token_counts_digest")):
        if getattr(before, field) != getattr(now, field):
            raise UserError(
                f"The {what} was made again and differs from what trained the checkpoints in "
                f"{folder.path}. Restore the old store folders, or start a new run from those "
                f"weights with `model: {{init_from: {folder.path}}}`."
            )


def prepare_run(task: Task) -> RunFacts:
    """Check the inputs once, before any rank starts, and describe the run in its folder."""
    tokenizer, data = task.describe()
    architecture, settings, folder = task.open()[0], task.settings, task.folder
    facts = RunFacts(
        digest=task.artifact.digest,
        architecture=architecture,
        steps=settings.train.total_steps(architecture.context),
        tokenizer_checksum=tokenizer.checksum,
        settings=settings.model_dump(mode="json", include={"model", "train", "parallel"}),
        **data,
    )
    _check_same_inputs(folder, facts)
    with atomic_path(folder.tokenizer) as draft:
        draft.mkdir()
        tokenizer.save(draft)
    folder.write_facts(facts)
    folder.write_outcome(None)
    stable = LearningRateSchedule.of(settings.train, architecture.context).stable_steps
    # This also clears a killed job's claim, which spares rank 0 a child process.
    if not is_held(folder.lock) and task.trunk and stable:
        join_trunk(folder, facts, task.trunk, stable, task.kept_steps)
    return facts


def _is_complete(folder: RunFolder, facts: RunFacts) -> bool:
    """A finished run needs no launch, which a login node could not even make."""
    last = folder.checkpoint(facts.steps)
    try:
        if verified_index(last).run != facts.digest:
            return False
    except DamagedCheckpoint:
        return False
    with atomic_path(folder.metrics) as draft:
        shutil.copyfile(last / METRICS, draft)
    return True


def _explain_failure(folder: RunFolder, message: str) -> UserError:
    if saved := folder.checkpoints():
        message += f"\nThe newest checkpoint is {folder.checkpoint(saved[-1])}."
    with suppress(OSError):
        # On a full disk, half a checkpoint is the first thing that can go.
        if not is_held(folder.lock):
            folder.remove_drafts()
        folder.write_outcome("failed", message)
    return UserError(message)


def run_training(task: Task) -> None:
    """Start or continue the run."""
    train, parallel = task.settings.train, task.settings.parallel
    interface = task.settings.site.interface
    deadline = deadline_of(train.time_limit_minutes)
    work = partial(train_on_rank, task, deadline)
    try:
        facts = prepare_run(task)
        done = facts.steps
        if not _is_complete(task.folder, facts):
            done = launch(work, train, parallel, stoppable=True, interface=interface)
        # Ahead of a time limit, that is left to the next launch.
        if (done == facts.steps or deadline is None) and not is_held(task.folder.lock):
            task.folder.remove_drafts()
    except (UserError, OSError) as error:
        if (message := plain_message(error)) is None:
            raise
        raise _explain_failure(task.folder, message) from None
    if done < facts.steps:
        message = (
            f"Training stopped at step {done} of {facts.steps}, and saved. "
            "Run the same command again to continue."
        )
        task.folder.write_outcome("paused", message)
        raise Paused(message)
    task.finish()


def skip_training(task: Task) -> None:
    """Record a run of no steps, which needs no rank and has no checkpoint."""
    prepare_run(task)
    task.folder.metrics.touch()
    task.finish()
