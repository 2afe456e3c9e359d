"""Names the held-out scores, the benchmarks, MT-Bench and the table of all scores."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from fugaku_llm.config.base import Record
from fugaku_llm.config.evaluate import (
    HELDOUT_KEYS,
    EvaluateSettings,
    JudgeSettings,
    MtBenchSettings,
    TaskSettings,
)
from fugaku_llm.config.run import Settings
from fugaku_llm.corpus.stages.task_data import name_task_data
from fugaku_llm.dag.node import Node, manifests
from fugaku_llm.errors import UserError, require
from fugaku_llm.evaluate.benchmarks.ready import local_files
from fugaku_llm.evaluate.plan import (
    STEP_ZERO,
    Benchmark,
    MtBenchPlan,
    ScoredModel,
    Scoring,
    takes_no_shots,
)
from fugaku_llm.evaluate.references import plan_reference
from fugaku_llm.progress import log
from fugaku_llm.store import Artifact, fingerprint_files
from fugaku_llm.store.atomic import DamagedFile
from fugaku_llm.store.corrections import Corrections
from fugaku_llm.train.tasks.pretraining import TrainPlan

_VERSION = 1


class ScoresPlan(Record):
    table: Artifact
    scorings: list[Scoring] = []
    mt_bench: MtBenchPlan | None = None

    # Each job is told its folder's digest, and finds its work under it.

    @property
    def benchmarks(self) -> dict[str, Benchmark]:
        return {s.benchmark.data.digest: s.benchmark for s in self.scorings if s.benchmark}

    @property
    def checkpoints(self) -> dict[str, ScoredModel]:
        models = (scoring.model for scoring in self.scorings)
        return {model.artifact.digest: model for model in models if model.step is not None}

    @property
    def references(self) -> dict[str, ScoredModel]:
        return {s.model.artifact.digest: s.model for s in self.scorings if s.model.reference}

    @property
    def results(self) -> dict[str, Scoring]:
        return {scoring.result.digest: scoring for scoring in self.scorings}

    def changes(self) -> list[dict[str, Any]]:
        """Each `source`'s bits per byte `before` and `after` a continued run, once it is scored."""
        return self.table.facts().get("changes", [])

    def nodes(
        self, train: TrainPlan, heldout: Artifact | None, shards: list[Path]
    ) -> Iterator[Node]:
        for model in self.checkpoints.values():
            weights = train.start.artifact if train.start and model.step == 0 else train.artifact
            needs = [weights.manifest, *shards]
            yield Node("export_checkpoint", model.artifact, None, needs, costly=True)
        # Downloads come first. Once they exist, only the judge needs the network.
        parts = [Node("fetch_tasks", task.data) for task in self.benchmarks.values()]
        parts += [Node("fetch_reference", model.artifact) for model in self.references.values()]
        parts += [Node("fetch_mt_bench", self.mt_bench.questions)] if self.mt_bench else []
        for scoring in self.results.values():
            data = [scoring.benchmark.data.manifest] if scoring.benchmark else shards
            needs = [scoring.model.artifact.manifest, *data]
            parts.append(Node("run_benchmarks", scoring.result, None, needs, costly=True))
        parts += _mt_bench_nodes(self.mt_bench) if self.mt_bench else []
        yield from (part._replace(target="evaluate") for part in parts)
        needs = manifests(heldout, *(part.artifact for part in parts))
        table = Node("gather_scores", self.table, "evaluate", needs)
        yield table._replace(name="evaluation", title="All scores", shown_under="evaluation/")


def name_heldout(settings: Settings, train: TrainPlan, model: Artifact) -> Artifact:
    return Artifact.of(
        "evaluation",
        _VERSION,
        model=model.digest,
        settings=settings.evaluate.identity(only=HELDOUT_KEYS),
        # A trained model's own name covers its data.
        data=None if settings.train.steps else train.mixture.digest,
        valid=train.validation,
    )


def heldout_node(scores: Artifact, model: Artifact, shards: list[Path]) -> Node:
    node = Node("score_model", scores, "evaluate", [model.manifest, *shards])
    return node._replace(name="evaluation", title="Held-out scores", shown_under="evaluation/")


def _mt_bench_nodes(mt_bench: MtBenchPlan) -> Iterator[Node]:
    under, needs = "evaluation/mt_bench/", manifests(mt_bench.questions, mt_bench.model.artifact)
    yield Node("answer_mt_bench", mt_bench.answers, None, needs, costly=True, shown_under=under)
    if mt_bench.verdicts:
        needs = manifests(mt_bench.questions, mt_bench.answers)
        yield Node("judge_mt_bench", mt_bench.verdicts, None, needs, shown_under=under)


def _scored_tasks(evaluate: EvaluateSettings) -> list[TaskSettings]:
    tasks = [task for task in evaluate.tasks if task.scored]
    for task in evaluate.tasks:
        if task.score is None and not task.scored:
            log.info(
                "evaluate.tasks: '%s' only feeds `decontaminate`: it is not scored.", task.name
            )
    try:
        if tasks:
            require("lm_eval", "tasks", "Scoring evaluate.tasks")
    except UserError as missing:
        # A config that names tasks and no more may mean them for `decontaminate` alone.
        detailed = any(task.identity(without=("name", "path")) for task in tasks)
        if detailed or evaluate.references or evaluate.checkpoints:
            raise
        log.warning("No benchmark will be scored. %s", missing)
        return []
    return tasks


def plan_benchmarks(tasks: list[TaskSettings]) -> list[Benchmark]:
    benchmarks, uses = [], Counter[str]()
    for task in tasks:
        uses[task.name] += 1
        files, shot_files = local_files(task)
        data = name_task_data(task.name, files, shot_files)
        with suppress(FileNotFoundError, DamagedFile):
            if task.shots and data.facts().get("zero_shot"):
                raise takes_no_shots(task)
        name = task.name if uses[task.name] == 1 else f"{task.name}#{uses[task.name]}"
        benchmarks.append(
            Benchmark(name=name, settings=task, data=data, files=files, shot_files=shot_files)
        )
    return benchmarks


def _step_zero(settings: Settings, train: TrainPlan) -> ScoredModel:
    """Shared by all runs that differ only in how they train."""
    assert train.start
    export = Artifact.of(
        "step",
        _VERSION,
        start=train.start.artifact.digest,
        data=train.mixture.digest,
        context=settings.model.context,
    )
    return ScoredModel(name=STEP_ZERO, artifact=export, step=0)


def _plan_checkpoints(settings: Settings, train: TrainPlan) -> list[ScoredModel]:
    context, saved = settings.model.context, train.folder.checkpoints()
    # A run measured in tokens that inherits its context has no known length yet.
    known = context or not settings.train.tokens
    last = settings.train.total_steps(context or 1) if known else None
    models = []
    for step in sorted(set(settings.evaluate.checkpoints)):
        if last is not None and step > last:
            raise UserError(f"evaluate.checkpoints: the run ends at step {last}, before {step}.")
        if step == 0:
            models.append(_step_zero(settings, train))
            continue
        export = Artifact.of("step", _VERSION, train=train.artifact.digest, step=step)
        if saved and step < saved[-1] and step not in saved and not export.finished:
            raise UserError(
                f"evaluate.checkpoints: training has passed step {step} and has no checkpoint of "
                f"it. Choose from: {', '.join(map(str, saved))}."
            )
        models.append(ScoredModel(name=f"step-{step}", artifact=export, step=step))
    return models


def _plan_scoring(
    model: ScoredModel, benchmark: Benchmark | None, evaluate: EvaluateSettings, train: TrainPlan
) -> Scoring:
    if benchmark:
        task = benchmark.settings.identity(only=("shots", "limit"))
        task |= evaluate.identity(only=("precision",)) | {"data": benchmark.data.digest}
    else:
        task = evaluate.identity(only=("heldout_tokens",))
        task |= {"valid": train.validation} if train.validation else {}
    result = Artifact.of("benchmark", _VERSION, model=model.artifact.digest, task=task)
    return Scoring(model=model, benchmark=benchmark, result=result, precision=evaluate.precision)


def _fingerprint(key: str, path: str | None) -> str | None:
    if path is None:
        return None
    file = Path(path).expanduser()
    if not file.is_file():
        raise UserError(f"evaluate.mt_bench.{key}: there is no file {file.absolute()}.")
    return fingerprint_files([file])[0]


def _too_few_verdicts(judge: JudgeSettings, verdicts: Artifact) -> str | None:
    facts = None
    with suppress(FileNotFoundError, DamagedFile):
        facts = verdicts.facts()
    if facts and not judge.accepts(facts["rated"], facts["unparsable"] + facts["refused"]):
        return f"only {facts['rated']} answers were rated"
    return None


def _plan_mt_bench(
    settings: MtBenchSettings, model: ScoredModel, corrections: Corrections
) -> MtBenchPlan:
    file = _fingerprint("questions", settings.questions)
    questions = Artifact.of("questions", _VERSION, file=file)
    answers = Artifact.of(
        "answers",
        _VERSION,
        model=model.artifact.digest,
        questions=questions.digest,
        settings=settings.identity(only=("limit", "max_tokens")),
    )
    verdicts = None
    if judge := settings.judge:
        verdicts = corrections.name(
            "verdicts",
            "MT-Bench's judging",
            partial(_too_few_verdicts, judge),
            answers=answers.digest,
            judge=judge.identity(only=("url", "model", "options")),
            prompts=_fingerprint("judge.prompts", judge.prompts),
            references=_fingerprint("judge.reference_answers", judge.reference_answers),
        )
    return MtBenchPlan(
        settings=settings,
        model=model,
        model_id=f"{model.name}-{model.artifact.digest}",
        questions=questions,
        answers=answers,
        verdicts=verdicts,
    )


def plan_scores(
    settings: Settings,
    train: TrainPlan,
    models: dict[str, Artifact],
    heldout: Artifact,
    corrections: Corrections,
) -> ScoresPlan | None:
    evaluate = settings.evaluate
    benchmarks = plan_benchmarks(_scored_tasks(evaluate))
    own = {name: ScoredModel(name=name, artifact=export) for name, export in models.items()}
    checkpoints = _plan_checkpoints(settings, train)
    everyone = [*own.values(), *checkpoints, *map(plan_reference, evaluate.references)]
    scorings = [_plan_scoring(model, None, evaluate, train) for model in checkpoints]
    scorings += [
        _plan_scoring(model, task, evaluate, train) for model in everyone for task in benchmarks
    ]
    mt_bench = None
    if evaluate.mt_bench:
        mt_bench = _plan_mt_bench(evaluate.mt_bench, own.get("instruct", own["base"]), corrections)
    if not (scorings or mt_bench):
        return None
    table = Artifact.of(
        "scores",
        _VERSION,
        heldout=heldout.digest,
        rows=[[s.model.name, s.benchmark and s.benchmark.name, s.result.digest] for s in scorings],
        mt_bench=mt_bench and (mt_bench.verdicts or mt_bench.answers).digest,
    )
    return ScoresPlan(table=table, scorings=scorings, mt_bench=mt_bench)


def with_step_zero(
    scores: ScoresPlan | None, settings: Settings, train: TrainPlan, heldout: Artifact
) -> ScoresPlan:
    """Also score where a continued run starts. That follows from the run, so no name changes."""
    scores = scores or ScoresPlan(table=Artifact.of("scores", _VERSION, heldout=heldout.digest))
    if 0 in settings.evaluate.checkpoints:
        return scores
    tasks = [None, *(s.benchmark for s in scores.scorings if s.model.name == "base")]
    first = [
        _plan_scoring(_step_zero(settings, train), task, settings.evaluate, train) for task in tasks
    ]
    return scores.model_copy(update={"scorings": [*scores.scorings, *first]})
