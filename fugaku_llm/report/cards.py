"""Model cards: what a model is, what it learnt from and how it scores, for whoever receives it."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import pandas as pd
import yaml

from fugaku_llm.config.sources import SourceSettings
from fugaku_llm.config.train import TrainSettings
from fugaku_llm.dag.plan import Plan
from fugaku_llm.dag.stages.instruct import InstructPlan
from fugaku_llm.store import Artifact, atomic_path
from fugaku_llm.tokenizer import load_tokenizer
from fugaku_llm.tokenizer.fugaku_format import prompt_text
from fugaku_llm.tokenizer.template import template_of
from fugaku_llm.train.folder import RunFolder
from fugaku_llm.train.learning_rate import LearningRateSchedule
from fugaku_llm.train.starting_point import StartingPoint

_USE = {
    "base": """\
```python
from transformers import pipeline

print(pipeline("text-generation", "THIS_FOLDER")("日本の", max_new_tokens=20))
```""",
    "instruct": """\
```python
from transformers import pipeline

messages = [{"role": "user", "content": "富士山とは？"}]
print(pipeline("text-generation", "THIS_FOLDER")(messages, max_new_tokens=20))
```""",
}
_LIMITS = (
    "The model can state falsehoods, and repeat its training text with that text's biases and "
    "personal details. It was not tested for safety. The data's licences, which are given as "
    "the config states them, may restrict its use."
)


def _text(value: Any) -> str:
    """A value in Markdown. Users' text stays text."""
    if pd.isna(value):
        return ""
    if isinstance(value, float):
        return f"{value:.4g}"
    if isinstance(value, int):
        return f"{value:,}"
    return re.sub(
        r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(value.split())
    )


def _table(rows: Iterable[Mapping[str, Any]]) -> str:
    rows = list(rows)
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(map(_text, row.values()) for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _settings_table(settings: Mapping[str, Any]) -> str:
    return _table({"Setting": name, "Value": value} for name, value in settings.items())


def _is_on_hub(source: SourceSettings) -> bool:
    return bool(source.dataset) and not Path(str(source.dataset)).expanduser().is_dir()


def _origin(source: SourceSettings) -> str:
    """Cards get published, so they hold no local path, password or query."""
    if _is_on_hub(source):
        return " ".join(filter(None, (source.dataset, source.subset, source.revision)))
    addresses = [f"{(parts := urlsplit(url)).hostname}{parts.path}" for url in source.url]
    named = [*addresses, *(package.pin for package in source.packages)]
    if len(named) > 4:
        return f"{', '.join(named[:3])} and {len(named) - 3:,} more"
    return ", ".join(named) or ("a Python function" if source.use else "local files")


def _about(source: SourceSettings) -> dict[str, Any]:
    licence = source.licence or "not stated"
    return {"Source": source.name, "Origin": _origin(source), "Licence": licence}


def _precision(train: TrainSettings, folder: RunFolder) -> str:
    choices = folder.precision_choices() if train.precision == "auto" else []
    taken = (f"{each} from step {each.step + 1:,}" if each.step else str(each) for each in choices)
    return ", then ".join(taken) or train.precision


def _training(train: TrainSettings, context: int, folder: RunFolder) -> dict[str, Any]:
    schedule = LearningRateSchedule.of(train, context)
    stable = schedule.stable_steps
    decay = "a cosine" if stable is None else f"from step {stable + 1:,} a line"
    factors = ", ".join(f"{name} {times:g}×" for name, times in train.lr_factors.identity().items())
    options = {
        "Other rates": factors,
        "Muon": train.optimizer == "muon" and f"the blocks' matrices, momentum {train.momentum:g}",
        "Z-loss": train.z_loss and f"{train.z_loss:g}",
        "Attention": train.document_mask and "within each document",
    }
    return {
        "Steps": schedule.steps,
        "Samples in a step": train.global_batch,
        "Learning rate": f"{schedule.lr:g} after {schedule.warmup_steps:,} steps of warm-up, "
        f"then {decay} to {schedule.min_lr:g}",
        **{name: value for name, value in options.items() if value},
        "AdamW": f"betas {train.betas}, epsilon {train.eps:g}, decay {train.weight_decay:g}",
        "Gradient clipping": train.clip or "none",
        "Precision": _precision(train, folder),
        "Seed": str(train.seed),
    }


def _parent(start: StartingPoint) -> str:
    path = Path(start.location)
    if start.kind != "run":
        return _text(start.location if start.kind == "hub" else path.name)
    # A folder in the store has no other name.
    run = path.parent.name if path.name == "train" else path.name
    return f"the run {_text(run)} at step {start.step:,}"


def _pretraining(plan: Plan) -> list[str]:
    settings = plan.settings
    architecture, mixture = plan.train.open(settings)
    samples = settings.train.total_steps(architecture.context) * settings.train.global_batch
    shares = {row["source"]: row for row in mixture.table(samples).to_dict("records")}
    data = (
        _about(source)
        | {key.title(): shares[source.name][key] for key in ("tokens", "share", "epochs")}
        | {"Cleaning": _cleaning(source, plan)}
        for source in settings.sources
    )
    shape = {
        "Parameters": architecture.parameters,
        "Layers": architecture.layers,
        "Hidden size": architecture.hidden,
        "Heads": architecture.heads,
        "Context": architecture.context,
        "Vocabulary": architecture.vocab_size,
        "Dropout": settings.model.dropout,
    }
    origin = "random weights"
    if start := plan.train.start:
        origin = f"the weights of {_parent(start)}, whose data and terms are not listed here"
    parts = ["## Architecture", _settings_table(shape), "## Pretraining"]
    if samples:
        parts.append(f"{samples * architecture.context:,} tokens, starting from {origin}.")
    else:
        parts.append(f"None beyond {origin}.")
    if settings.tokenizer.extend:
        parts.append("The vocabulary was extended by pieces learnt from these sources.")
    parts += [_table(data)] if settings.learns_from_sources else []
    if samples:
        training = _training(settings.train, architecture.context, plan.train.folder)
        parts.append(_settings_table(training))
    return parts


def _cleaning(source: SourceSettings, plan: Plan) -> str:
    if source.type == "shards":
        return "supplied as tokens"
    steps = next(clean.steps for clean in plan.corpus.sources if clean.name == source.name)
    return ", ".join(step.use.rpartition(":")[2] for step in steps[1:]) or "none"


def _tuning(plan: Plan, instruct: InstructPlan) -> list[str]:
    facts, train = instruct.examples.facts(), instruct.task(plan.settings).settings.train
    data = (
        _about(source.files) | {"Examples": tally["train"], "Held out": tally["heldout"]}
        for source, tally in zip(instruct.section.sources, facts["sources"], strict=True)
    )
    folder = instruct.folder
    epochs = train.steps * train.global_batch / facts["samples"]
    parts = [
        "## Instruction tuning",
        "The loss was taken on responses alone.",
        _table(data),
        _settings_table({"Epochs": epochs} | _training(train, facts["context"], folder)),
    ]
    if losses := instruct.train.facts()["responses"]:
        parts += ["The loss on held-out responses, in nats a token:", _table(losses)]
    return parts


def _prompt_format(model: Artifact) -> list[str]:
    tokenizer, messages = load_tokenizer(model.path), [{"role": "user", "content": "{instruction}"}]
    if tokenizer.roles.template:
        text = template_of(tokenizer).text(messages).removesuffix("\n")
        return ["The chat template is that of the starting model:", f"```\n{text}\n```"]
    before = "the start token" if tokenizer.roles.adds_start else "no special token"
    return [
        f"The chat template writes Fugaku-LLM's prompt format, with {before} before it:",
        f"```\n{prompt_text(messages)}```",
    ]


def _scores(name: str, scores: Artifact | None) -> list[str]:
    if scores is None:
        return ["## Scores", "Not evaluated yet. The target `evaluate` adds the scores here."]
    wide = scores.path / "all_scores.csv"
    file = wide if wide.exists() else scores.path / "scores.csv"
    table = pd.read_csv(
        file, keep_default_na=False, na_values="", dtype={"model": str, "task": str}
    )
    models = table.pop("model") if "model" in table else pd.Series("base", table.index)
    table = table[models == name].dropna(axis="columns", how="all")
    if table.empty:
        return ["## Scores", "The run scored this model on no task."]
    counts = {column: "Int64" for column in ("examples", "truncated") if column in table}
    note = "`baseline` is chance, or for held-out text a unigram model of the training tokens."
    remarks = map(_text, scores.facts().get("notes", []))
    return ["## Scores", _table(table.astype(counts).to_dict("records")), note, *remarks]


def _metadata(plan: Plan, sources: list[SourceSettings]) -> str:
    """The header that the Hub reads. It refuses tags that are not its identifiers."""
    licence = (plan.settings.export.licence or "").lower()
    languages = {s.language for s in sources if re.fullmatch("[a-z]{2}|code", s.language or "")}
    header = {
        "library_name": "transformers",
        "pipeline_tag": "text-generation",
        "language": sorted(map(str, languages)),
        "license": licence and (licence if re.fullmatch(r"[a-z0-9.-]+", licence) else "other"),
        "datasets": sorted({str(source.dataset) for source in sources if _is_on_hub(source)}),
    }
    given = {key: value for key, value in header.items() if value}
    return f"---\n{yaml.safe_dump(given, allow_unicode=True, sort_keys=False)}---"


def _card(plan: Plan, name: str, model: Artifact, scores: Artifact | None) -> str:
    settings, instruct = plan.settings, plan.instruct if name == "instruct" else None
    instructions = [source.files for source in instruct.section.sources] if instruct else []
    texts = settings.sources if settings.learns_from_sources else []
    kind = "tuned to follow instructions" if instruct else "which continues text"
    family = plan.train.open(settings)[0].title
    parts = [
        _metadata(plan, [*texts, *instructions]),
        f"# {_text(settings.name)}{'-instruct' if instruct else ''}",
        *(f"**{note}**" for note in plan.divergence_notes(tuning=bool(instruct))),
        f"A model of the {family} architecture, {kind}. The fugaku-llm workflow made it, "
        f"as `{model.path.name}`. It is not the Fugaku-LLM that was released in 2024.",
        f"Licence of the weights: {_text(settings.export.licence or 'not stated')}.",
        "## Use",
        _USE[name],
        *(_prompt_format(model) if instruct else []),
        *_scores(name, scores),
        *(_tuning(plan, instruct) if instruct else []),
        *_pretraining(plan),
        "## Limits",
        _LIMITS,
    ]
    return "\n\n".join(parts) + "\n"


def write_cards(plan: Plan, digest: str) -> None:
    """A card for each model: with scores or without, whichever stage `digest` names."""
    release = plan.release
    assert release
    scored = digest == release.scored_cards.digest
    target = release.scored_cards if scored else release.cards
    for name, model in release.models.items():
        with atomic_path(target.path / f"{name}.md") as draft:
            card = _card(plan, name, model, release.scores if scored else None)
            draft.write_text(card, encoding="utf-8")
    target.finish(diverged=bool(plan.divergences()))
