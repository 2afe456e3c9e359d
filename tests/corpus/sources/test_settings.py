import re

import pytest
import yaml
from pydantic import ValidationError

from fugaku_llm.config.load import DEFAULT_CONFIG, load_settings
from fugaku_llm.config.sources import SourceSettings
from fugaku_llm.corpus.plan import plan_corpus

PRESETS = DEFAULT_CONFIG.parent / "presets"
MANUAL = (DEFAULT_CONFIG.parents[1] / "docs" / "data.md").read_text(encoding="utf-8")
SHA = "a" * 64


@pytest.mark.parametrize(
    ("keys", "type"),
    [
        ({"path": "a"}, "files"),
        ({"url": "https://a.example/a"}, "url"),
        ({"dataset": "a/b"}, "huggingface"),
        ({"packages": {"pin": "a==1", "sha256": SHA}}, "pypi"),
        ({"use": "a.py:f"}, "python"),
    ],
)
def test_the_type_follows_from_the_keys(keys, type):
    source = SourceSettings(name="a", **keys)
    assert source.type == type
    assert SourceSettings.model_validate_json(source.model_dump_json()) == source


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"type": "url", "path": "a"}, "type url needs this key"),
        ({"path": "a", "subset": "b"}, "does not apply to type files, only to: huggingface"),
        ({"path": "a", "encoding": "japanese"}, "unknown encoding"),
        ({"path": "a", "encoding": "base64"}, "unknown encoding"),
        ({"url": "file:///a"}, "Use `path` for local files"),
        ({"url": ["http://a.example/a", "http://a.example/b"], "sha256": SHA}, "one checksum per"),
        ({"packages": {"pin": "a>=1", "sha256": SHA}}, "exact version"),
        ({"packages": {"pin": "a==1 --pre", "sha256": SHA}}, "exact version"),
    ],
)
def test_wrong_settings_are_explained(keys, message):
    with pytest.raises(ValidationError, match=message):
        SourceSettings(name="a", **keys)


@pytest.mark.parametrize("preset", sorted(file.stem for file in PRESETS.iterdir()))
def test_presets_plan_offline_and_record_licences(preset):
    settings = load_settings([PRESETS / f"{preset}.yaml"])
    assert all(source.licence for source in settings.sources)
    assert len(plan_corpus(settings).sources) == len(settings.sources)


def test_the_13b_preset_has_the_originals_sizes():
    settings = load_settings([PRESETS / "fugaku-13b.yaml"])
    train, model = settings.train, settings.model
    assert settings.parallel.ranks == 13_824
    assert train.steps * train.global_batch * model.context == pytest.approx(400e9, rel=1e-4)
    japanese = sum(source.weight for source in settings.sources if source.language == "ja")
    assert japanese / sum(s.weight for s in settings.sources) == pytest.approx(0.544, abs=1e-3)


def test_the_manual_has_a_valid_example_of_every_type():
    examples = [yaml.safe_load(block) for block in re.findall("```yaml\n(.*?)```", MANUAL, re.S)]
    types = {SourceSettings(**each).type for block in examples for each in block.get("sources", ())}
    assert types == {"files", "url", "huggingface", "pypi", "python", "shards"}
