"""A job of pretraining or tuning, as seen from outside the ranks."""

import shutil
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from fugaku_llm.config.run import Settings
from fugaku_llm.errors import Paused, UserError, plain_message
from fugaku_llm.store import atomic_path, digest_of
from fugaku_llm.store.contents import files_in
from fugaku_llm.store.locks import is_held
from fugaku_llm.tokenizer import Tokenizer, load_tokenizer
from fugaku_llm.train.checkpoints.index import METRICS, DamagedCheckpoint, verified_index
from fugaku_llm.train.folder import RunFacts, RunFolder
from fugaku_llm.train.launch.exchange import Rank
from fugaku_llm.train.launch.supervisor import launch
from fugaku_llm.train.learning_rate import LearningRateSchedule
from fugaku_llm.train.plan import TrainPlan
from fugaku_llm.train.save_timer import deadline_of
from fugaku_llm.train.tasks.instruct import (
    RESPONSES,
    TuningPlan,
    describe_tuning,
    write_response_losses,
)

_TELLING_SAMPLES = 64


@dataclass(frozen=True)
class TrainingTask:
    settings: Settings
    plan: TrainPlan | TuningPlan
    deadline: float | None

    def __call__(self, rank: Rank) -> int:
        from fugaku_llm.train.loop import Loop  # Only the ranks pay for torch.

        return Loop(rank, self.settings, self.plan, self.deadline).run()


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


def _describe_pretraining(settings: Settings, plan: TrainPlan) -> tuple[Tokenizer, dict[str, Any]]:
    """The run's tokenizer, and the facts about its data."""
    architecture, mixture = plan.open(settings)
    mixture.check_files()
    tokenizer = load_tokenizer(plan.tokenizer.path)
    if tokenizer.checksum != mixture.tokenizer_checksum:
        raise UserError(
            f"The tokenizer in {plan.tokenizer.path} is not the one that wrote the shards. "
            "Delete that folder, and run again to remake it."
        )
    counts = [mixture.token_counts(name).tolist() for name in mixture.source_names]
    order = digest_of([mixture.sample(number).tolist() for number in range(_TELLING_SAMPLES)])
    # A run that continues another on the same samples goes on where that one stopped.
    parent = plan.start.artifact.facts() if plan.start else {}
    first = parent["next_sample"] if parent.get("sample_order") == order else 0
    steps = LearningRateSchedule.of(settings.train, architecture.context).steps
    mixture.warn_about_repeats(first + steps * settings.train.global_batch)
    return tokenizer, {
        "token_counts_digest": digest_of(counts),
        "sample_order": order,
        "first_sample": first,
    }


def prepare_run(settings: Settings, plan: TrainPlan | TuningPlan) -> RunFacts:
    """Check the inputs once, before any rank starts, and describe the run in its folder."""
    if isinstance(plan, TuningPlan):
        tokenizer, data = describe_tuning(settings, plan)
    else:
        tokenizer, data = _describe_pretraining(settings, plan)
    architecture, folder = plan.open(settings)[0], plan.folder
    facts = RunFacts(
        digest=plan.artifact.digest,
        architecture=architecture,
        steps=LearningRateSchedule.of(settings.train, architecture.context).steps,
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


def run_training(settings: Settings, plan: TrainPlan | TuningPlan) -> None:
    """Start or continue the run."""
    task = TrainingTask(settings, plan, deadline_of(settings.train.time_limit_minutes))
    try:
        facts = prepare_run(settings, plan)
        done = facts.steps
        if not _is_complete(plan.folder, facts):
            done = launch(task, settings.train, settings.parallel, stoppable=True)
    except (UserError, OSError) as error:
        if (message := plain_message(error)) is None:
            raise
        raise _explain_failure(plan.folder, message) from None
    if done < facts.steps:
        message = (
            f"Training stopped at step {done} of {facts.steps}, and saved. "
            "Run the same command again to continue."
        )
        plan.folder.write_outcome("paused", message)
        raise Paused(message)
    scores = {"responses": write_response_losses(plan)} if isinstance(plan, TuningPlan) else {}
    # The whole folder shows in `results/`, so it may also hold files of the user's.
    own = [plan.folder.description, plan.folder.metrics, *files_in(plan.folder.tokenizer)]
    plan.artifact.finish([*own, *plan.folder.path.glob(RESPONSES)], steps=facts.steps, **scores)
