import json

import pytest
import yaml
from jsonschema import Draft202012Validator

from fugaku_llm.bundle import DEFAULT_CONFIG, ROOT, SCHEMA
from fugaku_llm.config import reference
from fugaku_llm.config.load import load_settings
from fugaku_llm.errors import UserError

VALIDATOR = Draft202012Validator(json.loads(SCHEMA.read_text(encoding="utf-8")))


def test_the_page_and_the_schema_are_current():
    advice = "Run `python -m fugaku_llm.config.reference`."
    assert reference.PAGE.read_text(encoding="utf-8") == reference.page(), advice
    assert SCHEMA.read_text(encoding="utf-8") == reference.schema(), advice


def test_every_key_is_explained():
    fields = reference.sections()
    bare = [(path, key) for path in fields for key in fields[path]]
    assert [(path, key) for path, key in bare if not fields[path][key].get("description")] == []


@pytest.mark.parametrize("path", [DEFAULT_CONFIG, *sorted(ROOT.glob("config/presets/*.yaml"))])
def test_the_schema_takes_our_own_configs(path):
    VALIDATOR.validate(yaml.safe_load(path.read_text(encoding="utf-8")))


@pytest.mark.parametrize(
    ("text", "valid"),
    [
        ("train: {lr: 1e-4, tokens: 4e11}", True),
        ("stages: [quality, {use: near_dedup, threshold: 0.9}]", True),
        ("sources: [{name: 2024, path: a, text_field: body}]", True),
        ("evaluate: {tasks: [blimp], mt_bench: true}", True),
        ("model:", True),
        ("train: {step: 3}", False),
        ("train: {steps: many}", False),
        ("train: {precision: fp8}", False),
        ("sources: [{path: a}]", False),
    ],
)
def test_the_schema_agrees_with_the_settings(text, valid):
    config = yaml.safe_load(text)
    assert VALIDATOR.is_valid(config) == valid
    if valid:
        load_settings(overrides=config)
    else:
        with pytest.raises(UserError):
            load_settings(overrides=config)
