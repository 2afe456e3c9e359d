"""A run's settings as others may see them, and what differs between runs."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd
import yaml

from fugaku_llm.config.recipe import as_config
from fugaku_llm.dag.plan import Plan
from fugaku_llm.store import digest_of

_SECRET_KEY = re.compile(r"(?:^|[._-])(?:token|secret|password|api_?key)$", re.IGNORECASE)
_ADDRESS = re.compile(r"(\b[a-z][a-z0-9+]{0,20}://)(?:[^/\s]*@)?([^\s?]*)(\?\S*)?")
_UNSET = "–"


def settings_of(plan: Plan, *, defaults: bool) -> dict[str, Any]:
    """Without the site, which says nothing of the model and may name accounts."""
    settings = plan.settings
    # The layout may have been edited since the last step, which reruns nothing.
    stored = {} if settings.only_references else plan.train.folder.facts().settings
    trained = {
        key: type(getattr(settings, key)).model_validate(values)
        for key, values in stored.items()
        if key in ("train", "parallel")
    }
    settings = settings.model_copy(update=trained)
    content = settings.model_dump(mode="json") if defaults else as_config(settings)
    content.pop("site", None)
    for owner in (content, *content["sources"]):
        if owner.get("stages"):
            owner["stages"] = [s["use"] if len(s) == 1 else s for s in owner["stages"]]
    return content


def without_secrets(value: Any, key: str = "") -> Any:
    """Pages get passed around, and an address may carry a password or a signature."""
    if isinstance(value, dict):
        return {name: without_secrets(entry, name) for name, entry in value.items()}
    if isinstance(value, list):
        return [without_secrets(entry, key) for entry in value]
    if not isinstance(value, str):
        return value
    if _SECRET_KEY.search(key):
        return "…"
    return _ADDRESS.sub(lambda found: found[1] + found[2] + ("?…" if found[3] else ""), value)


def config_text(plan: Plan) -> str:
    content = without_secrets(settings_of(plan, defaults=False))
    return yaml.safe_dump(content, allow_unicode=True, sort_keys=False, default_flow_style=None)


def flat_settings(plan: Plan) -> dict[str, Any]:
    """By dotted key. Files are there by their digests, since equal paths may hold other text."""
    content = settings_of(plan, defaults=True)
    del content["name"]
    sources = {source.pop("name"): source for source in content["sources"]}
    flat = dict(_leaves(content | {"sources": list(sources)}, ""))
    flat |= _leaves(sources, "sources.")
    for source in plan.corpus.sources:
        flat[f"sources.{source.name} (input)"] = digest_of(source.resolved.identity)
        for step in source.steps:
            flat |= {f"{path} (SHA-256)": digest[:16] for path, digest in step.files.items()}
    for shards in plan.tokens.sources:
        if shards.supplied:
            flat[f"sources.{shards.name} (input)"] = shards.content
    if checksum := plan.tokens.supplied_checksum:
        flat["tokenizer.path (SHA-256)"] = checksum[:16]
    return flat


def _leaves(content: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in content.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def differences(runs: dict[str, dict[str, Any]]) -> pd.DataFrame:
    """One row for each key on which the runs' flat settings disagree, and a column for each run."""
    flats = list(runs.values())
    keys = dict.fromkeys(key for flat in flats for key in flat)
    rows = {
        key: [_shown(flat.get(key), key) for flat in flats]
        for key in keys
        if _differs(key, flats) and not _in_unshared_source(key, flats)
    }
    return pd.DataFrame.from_dict(rows, orient="index", columns=list(runs))


def _differs(key: str, flats: Sequence[dict[str, Any]]) -> bool:
    return any(flat.get(key) != flats[0].get(key) for flat in flats)


def _in_unshared_source(key: str, flats: Sequence[dict[str, Any]]) -> bool:
    """The row `sources` shows that a run lacks a source. Its every key would bury the rest."""
    values = [flat[key] for flat in flats if key in flat]
    names = {name for flat in flats for name in flat["sources"]}
    unshared = (name for name in names if any(name not in flat["sources"] for flat in flats))
    belongs = key.startswith(tuple(f"sources.{name}{end}" for name in unshared for end in ". "))
    return belongs and all(value == values[0] for value in values)


def _shown(value: Any, key: str) -> str:
    value = without_secrets(value, key)
    if value is None:
        return _UNSET
    if isinstance(value, list):
        return f"[{', '.join(_shown(entry, key) for entry in value)}]"
    if isinstance(value, str) and value.isprintable():
        return value
    return json.dumps(value, ensure_ascii=False)
