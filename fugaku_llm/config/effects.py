"""Settings that are valid but would do nothing in this config. The driver announces them."""

import re
import unicodedata
from collections.abc import Iterator

from fugaku_llm.config.base import Section
from fugaku_llm.config.quality import RULE_SETS
from fugaku_llm.config.run import Settings
from fugaku_llm.config.sources import SourceSettings
from fugaku_llm.config.train import DECAY_KEYS, TrainSettings

_MEANT = {
    "ja": r"ja|jp|jpn|jap.*|nihongo|日本.*",
    "en": r"en|eng.*|us|uk|gb|英語",
    "code": r"codes?|source|python|py|program.*",
}
_WITHOUT_ROWS = ("text", "html", "warc", "wet", "aozora", "gutenberg", "wikiextractor")


def _idle(section: Section, name: str, keys: tuple[str, ...], reason: str) -> Iterator[str]:
    """What a recipe has filled in does not count: the user cannot remove it."""
    typed = [key for key in section.identity(only=keys) if key in section.model_fields_set]
    if given := [f"{name}.{key}" for key in typed]:
        yield f"{', '.join(given)} {'has' if len(given) == 1 else 'have'} no effect, as {reason}."


def _stages(source: SourceSettings, settings: Settings) -> Iterator[str]:
    for stage in settings.stages_of(source):
        if stage.use != "quality" or stage.options.get("rules", source.tag) in (*RULE_SETS, None):
            continue
        plain = re.sub(r"\W", "", unicodedata.normalize("NFKC", str(source.tag)))
        meant = [rules for rules, names in _MEANT.items() if re.fullmatch(names, plain)]
        yield (
            f"Source '{source.name}' skips the stage quality, which has no rules for "
            f"`language: {source.language}`. "
            + (f"Did you mean '{meant[0]}'?" if meant else f"It knows {', '.join(RULE_SETS)}.")
        )


def _source(source: SourceSettings, name: str, settings: Settings) -> Iterator[str]:
    if source.type != "shards":
        yield from _stages(source, settings)
    if source.weight == 0 and not (settings.train.decay_weights or {}).get(source.name):
        yield f"Source '{source.name}' has the weight 0, so the model never trains on it."
    if source.format in _WITHOUT_ROWS:
        yield from _idle(source, name, ("text_field",), f"the format {source.format} has no rows")
    if source.format not in (None, "csv"):
        yield from _idle(source, name, ("columns", "quoting"), "the format is not csv")
    if source.format == "parquet":
        yield from _idle(source, name, ("encoding",), "Parquet is always UTF-8")


def _tokenizer(settings: Settings) -> Iterator[str]:
    tokenizer, start = settings.tokenizer, settings.model.init_from
    if origin := "model.init_from" if start else tokenizer.path and "tokenizer.path":
        # Beside a model that is yet to be downloaded, `vocab_size` tells `plan` the size.
        keys = ("per_language", *([] if start else ["vocab_size"]))
        keys += () if tokenizer.extend else ("sample_bytes", "character_coverage")
        reason = f"the tokenizer comes from {origin}. tokenizer.extend adds pieces to it"
        yield from _idle(tokenizer, "tokenizer", keys, reason)
    elif tokenizer.per_language:
        yield from _idle(tokenizer, "tokenizer", ("vocab_size",), "per_language gives the sizes")


def _training(settings: Settings) -> Iterator[str]:
    train = settings.train
    if settings.model.init_from:
        yield from _idle(
            settings.model, "model", ("init", "init_std"), "init_from gives the weights"
        )
    elif settings.model.init != "gpt2":
        yield from _idle(settings.model, "model", ("init_std",), "model.init is not gpt2")
    if train.schedule != "wsd":
        yield from _idle(train, "train", DECAY_KEYS, "train.schedule is not wsd")
    if train.optimizer != "muon":
        yield from _idle(train, "train", ("momentum",), "train.optimizer is not muon")
    if not train.steps:
        keys: tuple[str, ...] = ("min_lr", "warmup_steps", "warmup_tokens")
        if not settings.instruct:
            keys = tuple(key for key in TrainSettings.model_fields if key != "steps")
        yield from _idle(train, "train", keys, "train.steps is 0")
    elif not train.eval_every:
        yield from _idle(train, "train", ("eval_batches",), "train.eval_every is 0")
    if (instruct := settings.instruct) and not instruct.heldout_share:
        yield from _idle(instruct, "instruct", ("heldout_examples",), "heldout_share is 0")


def _evaluation(settings: Settings) -> Iterator[str]:
    evaluate = settings.evaluate
    if settings.only_references and settings.sources:
        yield "sources have no effect, as references are scored on benchmarks alone."
    for number, task in enumerate(evaluate.tasks):
        name = f"evaluate.tasks[{number}]"
        if not task.scored:
            keys = ("shots", "shots_path", "limit", "trust_code")
            yield from _idle(task, name, keys, "the task is not scored")
        elif task.shots == 0:
            yield from _idle(task, name, ("shots_path",), "`shots` is 0")
    if not any(task.scored for task in evaluate.tasks):
        yield from _idle(evaluate, "evaluate", ("precision",), "no benchmark is scored")


def idle_settings(settings: Settings) -> Iterator[str]:
    for number, source in enumerate(settings.sources):
        yield from _source(source, f"sources[{number}]", settings)
    if not settings.corpus.heldout_share:
        keys = ("heldout_bytes", "heldout_by", "heldout_apart", "heldout_passages")
        yield from _idle(settings.corpus, "corpus", keys, "corpus.heldout_share is 0")
    yield from _tokenizer(settings)
    yield from _training(settings)
    yield from _evaluation(settings)
