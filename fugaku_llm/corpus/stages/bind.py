"""Completes a source's stages with what they need from the rest of the config, and checks them."""

import re
from dataclasses import dataclass, field
from glob import glob
from pathlib import Path
from typing import Any

from fugaku_llm.config.evaluate import TaskSettings
from fugaku_llm.config.quality import RULE_SETS
from fugaku_llm.config.run import Settings
from fugaku_llm.config.sources import SourceSettings
from fugaku_llm.config.stages import StageSettings
from fugaku_llm.corpus import user_code
from fugaku_llm.corpus.stages.task_data import name_task_data
from fugaku_llm.errors import UserError, require
from fugaku_llm.store import digest_of, fingerprint_files

_RECORD_SUFFIXES = {".json", ".jsonl", ".csv", ".tsv", ".parquet"}


@dataclass(frozen=True)
class BoundStage:
    use: str
    options: dict[str, Any]
    digest: str
    """Of all that decides what the stage does to a given document."""
    files: dict[str, str] = field(default_factory=dict)


def bind_stages(source: SourceSettings, settings: Settings) -> list[BoundStage]:
    """A stage that has nothing to say about this source's language is left out."""
    stages = settings.stages_of(source)
    return [bound for stage in stages if (bound := _bind(stage, source, settings))]


def _bind(stage: StageSettings, source: SourceSettings, settings: Settings) -> BoundStage | None:
    use, options, tag = stage.use, stage.options, source.tag
    if not stage.is_built_in:
        code = user_code.identify(use, options, positional=1)
        digest = digest_of([use.rpartition(":")[2], code, options])
        return BoundStage(use, options, digest, {str(user_code.locate(use)): code})
    if use == "decontaminate":
        return _bind_decontaminate(options, settings.evaluate.tasks)
    if use == "quality" and (rules := options.get("rules", tag)):
        if rules not in RULE_SETS:
            return None
        # Another language's thresholds must not make this source run again.
        options = {"rules": rules, rules: options.get(rules, {})}
    if use == "language":
        if tag in ("code", "math") and "keep" not in options:
            return None
        options = {**options, "keep": _language_codes(options.get("keep", [tag]), source)}
    return BoundStage(use, options, digest_of([use, options]))


def _language_codes(tags: list[str | None], source: SourceSettings) -> list[str]:
    for tag in tags:
        if not re.fullmatch("[a-z]{2,3}", tag or ""):
            found = f"'{tag}' is no language code" if tag else "it has no `language`"
            raise UserError(
                f"The language stage cannot tell what to keep of source '{source.name}': {found}. "
                "Give the source a code such as `language: ja`, or write "
                "{use: language, keep: [ja, en]}."
            )
    return sorted(map(str, tags))


def _bind_decontaminate(options: dict[str, Any], tasks: list[TaskSettings]) -> BoundStage:
    example = "evaluate: {tasks: [{name: jcommonsenseqa, path: valid.json}]}"
    remote = [task for task in tasks if task.path is None]
    for task in remote:
        if not task.scored:
            raise UserError(
                f"decontaminate: task '{task.name}' is not scored, and so never fetched. Remove "
                f"its `score: false`, or name its file, as in {example}."
            )
        require("lm_eval", "tasks", f"Fetching '{task.name}' for decontaminate")
    fetched = {task.name: str(name_task_data(task.name).path) for task in remote}
    options = options | ({"fetched": fetched} if fetched else {})
    paths = [task.path for task in tasks if task.path] + options.get("paths", [])
    if not (paths or fetched):
        raise UserError(
            f"The decontaminate stage has no evaluation set to look for. Name one, as in {example} "
            "or {use: decontaminate, paths: [test.jsonl]}, or remove the stage."
        )
    files = sorted({file for path in paths for file in _evaluation_files(path)})
    digests = dict(zip(map(str, files), fingerprint_files(files), strict=True))
    contents = sorted((file.name, digests[str(file)]) for file in files)
    digest = digest_of(["decontaminate", {**options, "paths": contents}])
    return BoundStage("decontaminate", {**options, "paths": list(digests)}, digest, digests)


def _evaluation_files(pattern: str) -> list[Path]:
    path = Path(pattern).expanduser()
    if path.is_file():
        return [path]
    matches = path.rglob("*") if path.is_dir() else map(Path, glob(str(path), recursive=True))  # noqa: PTH207
    files = [file for file in matches if file.is_file() and _RECORD_SUFFIXES & set(file.suffixes)]
    if not files:
        raise UserError(
            f"decontaminate: there is no JSON, JSONL, CSV or Parquet file at {path.absolute()}."
        )
    return files
