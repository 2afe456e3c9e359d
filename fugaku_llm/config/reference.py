"""Writes the config's reference page and JSON schema: `python -m fugaku_llm.config.reference`."""

import json
from collections.abc import Iterator
from typing import Any

from pydantic.json_schema import models_json_schema

from fugaku_llm.bundle import ROOT, SCHEMA
from fugaku_llm.config.base import Section
from fugaku_llm.config.load import load_settings
from fugaku_llm.config.run import Settings
from fugaku_llm.config.stages import BUILT_IN_STAGES

PAGE = ROOT / "docs" / "configuration.md"

_INTRODUCTION = """\
# Configuration reference

<!-- Written by `python -m fugaku_llm.config.reference`. Edit the settings' docstrings instead. -->

Every key, with the value that it has when your file leaves it out.
[Workflow](workflow.md#the-config) says how files merge. For completion and checks in an editor with
a YAML language server, begin the file with the path of [the schema](../config/schema.json), as
`fugaku-llm init` does:

```yaml
# yaml-language-server: $schema=config/schema.json
name: my-run
```
"""
_TYPE_NAMES = {
    "string": "text",
    "integer": "whole number",
    "number": "number",
    "boolean": "true or false",
    "object": "mapping",
}
_BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}
# YAML 1.1 reads 4e11 as text, which the settings accept.
_NUMBER_AS_TEXT = {"type": "string", "pattern": r"^[-+]?[0-9_.]+([eE][-+]?[0-9]+)?$"}
_SHORT_FORMS: dict[str, dict[str, Any]] = {
    "StageSettings": {"anyOf": [{"enum": list(BUILT_IN_STAGES)}, {"type": "string"}]},
    "TaskSettings": {"type": "string"},
    "ReferenceSettings": {"type": "string"},
    "MtBenchSettings": {"type": "boolean"},
}

Schema = dict[str, Any]


def _definitions() -> dict[str, Schema]:
    models: list[type[Section]] = [Settings, *BUILT_IN_STAGES.values()]
    return models_json_schema([(model, "validation") for model in models])[1]["$defs"]


def _section_of(field: Schema) -> str | None:
    """The name of the definition that a field holds, alone or in a list."""
    if "$ref" in field:
        return str(field["$ref"].rpartition("/")[2])
    inner = [*field.get("anyOf", []), *([field["items"]] if "items" in field else [])]
    return next(filter(None, map(_section_of, inner)), None)


def _sections(definitions: dict[str, Schema], name: str, path: str) -> Iterator[tuple[str, Schema]]:
    fields = definitions[name].get("properties", {})
    yield path, fields
    for key, field in fields.items():
        if inner := _section_of(field):
            yield from _sections(definitions, inner, f"{path}.{key}".lstrip("."))


def sections() -> dict[str, Schema]:
    """Each section's fields, by its dotted path. A stage's options lie under `stages.<name>`."""
    definitions = _definitions()
    found = dict(_sections(definitions, Settings.__name__, ""))
    del found["sources.stages"]
    for stage, options in BUILT_IN_STAGES.items():
        found |= _sections(definitions, options.__name__, f"stages.{stage}")
    order = ["", *Settings.model_fields]
    return dict(sorted(found.items(), key=lambda item: order.index(item[0].partition(".")[0])))


def _kind(field: Schema) -> str:
    if choices := field.get("enum") or ("const" in field and [field["const"]]):
        return ", ".join(f"`{choice}`" for choice in choices)
    if "anyOf" in field:
        return " or ".join(_kind(one) for one in field["anyOf"] if one.get("type") != "null")
    if field.get("type") == "array":
        return f"list ({_kind(field.get('items') or field['prefixItems'][0])})"
    bounds = [f"{sign} {field[key]:g}" for key, sign in _BOUNDS.items() if key in field]
    return ", ".join([_TYPE_NAMES.get(field.get("type", "object"), "mapping"), *bounds])


def _row(path: str, key: str, field: Schema, defaults: dict[str, Any]) -> str:
    dotted = f"{path}.{key}".lstrip(".")
    value = defaults.get(key, field.get("default"))
    shown = "" if value in (None, [], {}) else f"`{json.dumps(value, ensure_ascii=False)}`"
    name = f"`{key}`"
    if _section_of(field):
        anchor = dotted.replace("sources.stages", "stages").replace(".", "")
        name, shown = f"[{name}](#{anchor})", ""
    meaning = " ".join(field.get("description", "").split()).replace("|", "\\|")
    return f"| {name} | {_kind(field)} | {shown} | {meaning.replace('<', '&lt;')} |"


def page() -> str:
    default_run = load_settings().model_dump(mode="json")
    lines = [_INTRODUCTION]
    for path, fields in sections().items():
        if not fields:
            continue
        defaults = default_run.get(path) if path else default_run
        defaults = defaults if isinstance(defaults, dict) else {}
        lines += [f"## `{path}`" if path else "## Top level", ""]
        lines += ["| Key | Takes | Default | Meaning |", "|---|---|---|---|"]
        lines += [*(_row(path, key, field, defaults) for key, field in fields.items()), ""]
    return "\n".join(lines)


def _lenient(field: Schema) -> Schema:
    """Also the other spellings that the settings take, which an editor must not flag."""
    strict = {key: value for key, value in field.items() if key not in ("title", "default")}
    notes = {"description": strict.pop("description")} if "description" in strict else {}
    if "anyOf" in strict:
        return notes | {"anyOf": [_lenient(one) for one in strict["anyOf"]]}
    others: list[Schema] = []
    if "$ref" in strict:
        others = [_SHORT_FORMS.get(_section_of(strict) or "", {"type": "null"})]
    elif "items" in strict:
        strict["items"] = _lenient(strict["items"])
        others = [strict["items"]]
    elif strict.get("type") in ("integer", "number"):
        others = [_NUMBER_AS_TEXT]
    elif strict.get("type") == "string" and "enum" not in strict:
        others = [{"type": "number"}]
    return notes | ({"anyOf": [strict, *others]} if others else strict)


def schema() -> str:
    definitions = Settings.model_json_schema()
    sections = definitions.pop("$defs")
    # Mappings merge, so another file may give these keys.
    for merging in (definitions, sections["InstructSettings"], sections["JudgeSettings"]):
        del merging["required"]
    for section in (definitions, *sections.values()):
        fields = section.get("properties", {})
        section["properties"] = {key: _lenient(field) for key, field in fields.items()}
    draft = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    whole = draft | definitions | {"title": "fugaku-llm config", "$defs": sections}
    return json.dumps(whole, ensure_ascii=False, indent=1) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
    SCHEMA.write_text(schema(), encoding="utf-8")
