"""Names instruction tuning and the tuned model."""

import math
from pathlib import Path

from pydantic import ValidationError

from fugaku_llm.config.explain import explain
from fugaku_llm.config.instruct import InstructSettings
from fugaku_llm.config.parallel import layout_problem
from fugaku_llm.config.run import Settings
from fugaku_llm.config.train import PLACEMENT_KEYS
from fugaku_llm.corpus.instructions import Instructions, resolve_instructions
from fugaku_llm.dag.branch import Branch, shown_files
from fugaku_llm.errors import UserError
from fugaku_llm.shards.examples import write_examples
from fugaku_llm.store import Artifact
from fugaku_llm.tokenizer import load_tokenizer
from fugaku_llm.train.folder import RunFolder
from fugaku_llm.train.launch.command import check_launch
from fugaku_llm.train.plan import TrainPlan
from fugaku_llm.train.tasks.instruct import RESPONSES, InstructionTuning

_EXAMPLES_VERSION = 1
_TUNING_VERSION = 1
_EXPORT_VERSION = 1


class InstructPlan(Branch):
    section: InstructSettings
    sources: list[Instructions]
    examples: Artifact
    base: Artifact
    train: Artifact
    model: Artifact

    @property
    def downloads(self) -> dict[str, Artifact]:
        return {s.settings.name: s.download for s in self.sources if s.download}

    @property
    def folder(self) -> RunFolder:
        return RunFolder(self.train.path)

    def task(self, pretraining: Settings) -> InstructionTuning:
        return InstructionTuning(self.settings(pretraining), self.train, self.examples, self.base)

    def settings(self, pretraining: Settings) -> Settings:
        """With tuning's `train` and `parallel`. Epochs become steps once the examples exist."""
        train = self.section.training(pretraining.train)
        if "steps" not in self.section.train and self.examples.finished:
            samples = round(self.section.epochs * self.examples.facts()["samples"])
            steps = max(1, math.ceil(samples / train.global_batch))
            train = train.model_copy(update={"steps": steps})
        parallel = self.section.layout(pretraining.parallel)
        return pretraining.model_copy(update={"train": train, "parallel": parallel})

    def prepare(self, settings: Settings, pretraining: TrainPlan) -> None:
        architecture = pretraining.open(settings)[0]
        # A starting point from the Hub has no known shape until now.
        _check_layout(self.settings(settings), architecture.layers, architecture.heads)
        tokenizer = load_tokenizer(pretraining.tokenizer.path)
        write_examples(self.examples, self.sources, self.section, tokenizer, architecture.context)

    def outputs(self) -> dict[str, list[Path]]:
        return {
            "shards": [self.examples.manifest],
            "train": [self.train.manifest],
            "export": [self.model.manifest],
        }

    def links(self) -> dict[str, Path]:
        links = shown_files(self.model, "instruct/model/")
        if self.train.path.is_dir():
            links["instruct/train"] = self.train.path
        if self.train.finished:
            links[f"instruct/{RESPONSES}"] = self.train.path / RESPONSES
        return links


def _check_layout(tuning: Settings, layers: int, heads: int) -> None:
    train = tuning.train
    if problem := layout_problem(
        tuning.parallel, layers, heads, train.global_batch, train.micro_batch or 1
    ):
        raise UserError(f"instruct.{problem.key}: {problem}")


def _check_settings(section: InstructSettings, settings: Settings) -> None:
    """What shows only once tuning's keys are laid over pretraining's."""
    train = section.training(settings.train)
    if train.min_lr is not None and train.min_lr > train.lr:
        raise UserError(f"instruct.train.min_lr: {train.min_lr} is above the rate ({train.lr}).")
    try:
        check_launch(section.layout(settings.parallel))
    except ValidationError as error:
        lines = explain(error, section.parallel, {}).splitlines()
        raise UserError("\n".join(f"instruct.parallel.{line}" for line in lines)) from None


def plan_instruct(settings: Settings, train: TrainPlan, export: Artifact) -> InstructPlan | None:
    if (section := settings.instruct) is None:
        return None
    _check_settings(section, settings)
    sources = [resolve_instructions(source) for source in section.sources]
    examples = Artifact.of(
        "examples",
        _EXAMPLES_VERSION,
        sources=[source.identity for source in sources],
        settings=section.identity(only=("pack", "heldout_share", "heldout_examples")),
        tokenizer=train.tokenizer.digest,
        context=settings.model.context,
        start=train.start.artifact.digest if train.start else None,
    )
    tuning = Artifact.of(
        "tuning",
        _TUNING_VERSION,
        base=export.digest,
        examples=examples.digest,
        epochs=None if "steps" in section.train else section.epochs,
        train=section.training(settings.train).identity(without=PLACEMENT_KEYS),
    )
    plan = InstructPlan(
        section=section,
        sources=sources,
        examples=examples,
        base=export,
        train=tuning,
        model=Artifact.of("model", _EXPORT_VERSION, tuning=tuning.digest),
    )
    model = settings.model
    known = train.start.architecture() if train.start and train.start.artifact.finished else model
    if known.layers and known.heads:
        _check_layout(plan.settings(settings), known.layers, known.heads)
    if not examples.finished:
        for source in sources:
            source.try_first_records()
    return plan
