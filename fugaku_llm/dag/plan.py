"""The lock file: settings and identities, resolved once by the driver and only read by jobs."""

from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from fugaku_llm.config.base import Record
from fugaku_llm.config.run import Settings
from fugaku_llm.corpus.plan import CorpusPlan, plan_corpus
from fugaku_llm.dag.node import Node
from fugaku_llm.dag.stages.instruct import InstructPlan, plan_instruct
from fugaku_llm.dag.stages.pretraining import name_export, plan_training, pretraining_nodes
from fugaku_llm.dag.stages.release import ReleasePlan, plan_release
from fugaku_llm.dag.stages.scores import (
    ScoresPlan,
    heldout_node,
    name_heldout,
    plan_scores,
    with_step_zero,
)
from fugaku_llm.dag.stages.tokens import TokensPlan, plan_tokens
from fugaku_llm.errors import UserError
from fugaku_llm.store import STORE, Artifact, digest_of, read_json, write_json
from fugaku_llm.store.atomic import DamagedFile
from fugaku_llm.store.corrections import GENERATION, Corrections
from fugaku_llm.train.divergence import divergence_of
from fugaku_llm.train.starting_point import resolve_starting_point
from fugaku_llm.train.tasks.pretraining import Pretraining, TrainPlan

_REPORT_VERSION = 2


def _predates_step_zero(report: Artifact) -> bool:
    """A run that release 0.2 finished was not scored at step 0, and stays finished."""
    with suppress(DamagedFile):
        return report.finished and "step_zero" not in report.facts()
    return False


def _hides_divergence(account: Artifact) -> bool:
    with suppress(DamagedFile):
        return account.finished and "diverged" not in account.facts()
    return False


class Plan(Record):
    settings: Settings
    corpus: CorpusPlan
    tokens: TokensPlan
    train: TrainPlan
    export: Artifact
    evaluation: Artifact
    report: Artifact
    instruct: InstructPlan | None = None
    scores: ScoresPlan | None = None
    release: ReleasePlan | None = None
    generation: int = 0
    """Which corrections its release knew."""
    corrections: list[str] = []

    @property
    def pretraining(self) -> Pretraining:
        return Pretraining(self.settings, self.train.artifact, self.train)

    @property
    def heldout_scores(self) -> Artifact | None:
        return None if self.settings.only_references else self.evaluation

    def divergences(self) -> dict[str, dict[str, Any]]:
        """Of the runs that have diverged, by their section of the config."""
        folders = {"train": self.train.folder}
        folders |= {"instruct.train": self.instruct.folder} if self.instruct else {}
        return {key: found for key, folder in folders.items() if (found := divergence_of(folder))}

    def divergence_notes(self, *, tuning: bool = True) -> list[str]:
        return [
            f"{'Training' if section == 'train' else 'Tuning'} diverged, so its model is useless. "
            f"{found['how']} Run again with a lower {section}.lr."
            for section, found in self.divergences().items()
            if tuning or section == "train"
        ]

    def nodes(self) -> list[Node]:
        """The graph. Of two nodes that claim a name or a link, the later one has it."""
        corpus, shards = self.corpus, self.tokens.shard_outputs
        # Its many jobs have a graph of their own, in `corpus/jobs.py`.
        whole = Node("summarize_corpus", corpus.heldout.artifact, "corpus")
        nodes = [whole._replace(markers=corpus.outputs, title="Held-out split", links=corpus.links)]
        nodes += self.tokens.nodes(corpus)
        nodes += pretraining_nodes(self.pretraining, self.export, shards)
        nodes += self.instruct.nodes(self.settings, self.train) if self.instruct else []
        nodes.append(heldout_node(self.evaluation, self.export, shards))
        if self.settings.only_references:
            nodes = [node._replace(target=None, title=None) for node in nodes]
        if self.scores:
            nodes += self.scores.nodes(self.train, self.heldout_scores, shards)
        nodes += self.release.nodes(nodes) if self.release else []
        needs = [file for node in nodes if node.target for file in node.outputs]
        report = Node("write_report", self.report, "report", needs, name="report", shown_under="")
        return [*nodes, report]

    @classmethod
    def of(cls, settings: Settings) -> Self:
        """Name every stage's folder. This needs no network, and reads only changed files."""
        start = resolve_starting_point(settings)
        corrections = Corrections(apply=settings.corrections)
        corpus = plan_corpus(settings, corrections)
        tokens = plan_tokens(settings, corpus, start.artifact if start else None, corrections)
        train = plan_training(settings, tokens.tokenizer, tokens.mixture, start)
        if valid := [source.validation.identity for source in corpus.sources if source.validation]:
            train = train.model_copy(update={"validation": digest_of(valid)})
        export = name_export(train=train.artifact.digest)
        evaluation = name_heldout(settings, train, export)
        instruct = plan_instruct(settings, train, export, corrections)
        models = {"base": export} | ({"instruct": instruct.model} if instruct else {})
        models = {} if settings.only_references else models
        scores = plan_scores(settings, train, models, evaluation, corrections)
        table = scores.table if scores else evaluation
        release = plan_release(settings, corpus, models, table) if models else None
        report = Artifact.of(
            "report",
            _REPORT_VERSION,
            scores=table.digest,
            models={name: model.digest for name, model in models.items()},
            name=settings.name,
            licences=[source.licence for source in settings.sources],
            corpus=[source.artifact.digest for source in corpus.sources],
        )
        if start and settings.train.steps and not _predates_step_zero(report):
            scores = with_step_zero(scores, settings, train, evaluation)
        plan = cls(
            settings=settings,
            corpus=corpus,
            tokens=tokens,
            train=train,
            export=export,
            evaluation=evaluation,
            report=report,
            instruct=instruct,
            scores=scores,
            release=release,
            generation=GENERATION,
            corrections=corrections.notices,
        )
        return plan._retelling_divergence()

    def _retelling_divergence(self) -> Self:
        """Version 0.2's report and cards kept quiet about it, and are then written again."""
        if not (self.release and any(map(_hides_divergence, self._accounts(self.release)))):
            return self
        with suppress(UserError):  # What is damaged is mended first.
            if self.divergences():
                report, *cards = (
                    Artifact.of(each.stage, 1, retold=each.digest)
                    for each in self._accounts(self.release)
                )
                retold = dict(zip(("cards", "scored_cards"), cards, strict=True))
                release = self.release.model_copy(update=retold)
                return self.model_copy(update={"report": report, "release": release})
        return self

    def _accounts(self, release: ReleasePlan) -> tuple[Artifact, ...]:
        return self.report, release.cards, release.scored_cards

    def write(self) -> Path:
        content = self.model_dump(mode="json", exclude_defaults=True)
        path = STORE / "plans" / f"{digest_of(content)}.json"
        write_json(path, content)
        return path

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls.model_validate(read_json(path))
