"""The training job, as seen from outside the ranks."""

from dataclasses import dataclass

from fugaku_llm.config.run import Settings
from fugaku_llm.errors import UserError, plain_message
from fugaku_llm.store import atomic_path
from fugaku_llm.tokenizer import load_tokenizer
from fugaku_llm.train.folder import RunFacts
from fugaku_llm.train.launch.exchange import Rank
from fugaku_llm.train.launch.supervisor import launch
from fugaku_llm.train.plan import TrainPlan
from fugaku_llm.train.schedule import Schedule
from fugaku_llm.train.timekeeper import deadline_of


class StoppedEarly(UserError):
    """Training saved and stopped as asked. Running again continues it."""


@dataclass(frozen=True)
class TrainingTask:
    settings: Settings
    plan: TrainPlan
    deadline: float | None

    def __call__(self, rank: Rank) -> int:
        from fugaku_llm.train.loop import Loop  # Only the ranks pay for torch.

        return Loop(rank, self.settings, self.plan, self.deadline).run()


def prepare_run(settings: Settings, plan: TrainPlan) -> RunFacts:
    """Check the inputs once, before any rank starts, and describe the run in its folder."""
    architecture, mixture = plan.open(settings)
    mixture.check_files()
    tokenizer, folder = load_tokenizer(plan.tokenizer.path), plan.folder
    if tokenizer.checksum != mixture.tokenizer_checksum:
        raise UserError(
            f"The tokenizer in {plan.tokenizer.path} is not the one that wrote the shards. "
            "Delete that folder, and run again to remake it."
        )
    trained = folder.started and folder.checkpoints()
    if trained and folder.facts().tokenizer_checksum != tokenizer.checksum:
        raise UserError(
            f"The checkpoints in {folder.path} were trained with another tokenizer than "
            f"{plan.tokenizer.path} now holds. Copy the files of {folder.tokenizer} there and "
            "delete the shards, or delete the checkpoints to train anew."
        )
    with atomic_path(folder.tokenizer) as draft:
        draft.mkdir()
        tokenizer.save(draft)
    facts = RunFacts(
        digest=plan.artifact.digest,
        architecture=architecture,
        steps=Schedule.of(settings.train, architecture.context).steps,
        tokenizer_checksum=tokenizer.checksum,
        settings=settings.model_dump(mode="json", include={"model", "train", "parallel"}),
    )
    folder.write_facts(facts)
    mixture.warn_about_repeats(facts.steps * settings.train.global_batch)
    return facts


def pretrain(settings: Settings, plan: TrainPlan) -> None:
    """Start or continue the run. With its last checkpoint in place, this only verifies it."""
    deadline = deadline_of(settings.train.time_limit_minutes)
    try:
        steps = prepare_run(settings, plan).steps
        done = launch(TrainingTask(settings, plan, deadline), settings.train, settings.parallel)
    except (UserError, OSError) as error:
        if (message := plain_message(error)) is None:
            raise
        if saved := plan.folder.checkpoints():
            message += f"\nThe newest checkpoint is that of step {saved[-1]}."
        raise UserError(message) from None
    if done < steps:
        raise StoppedEarly(
            f"Training stopped at step {done} of {steps}, and saved. "
            "Run the same command again to continue."
        )
    plan.artifact.finish(steps=steps)
