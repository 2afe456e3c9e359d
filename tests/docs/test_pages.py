import json
import re
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft202012Validator

from fugaku_llm.bundle import ROOT, SCHEMA
from fugaku_llm.config.run import Settings
from tests.docs.pages import PAGES, blocks, commands, prose


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert not broken


def test_the_configs_fit_the_schema():
    validator = Draft202012Validator(json.loads(SCHEMA.read_text(encoding="utf-8")))
    shown = [(page, yaml.safe_load(text)) for page, text in blocks("yaml")]
    configs = [(p, c) for p, c in shown if isinstance(c, dict) and c.keys() & Settings.model_fields]
    assert len(configs) > 10
    assert [(p.name, e.message) for p, c in configs for e in validator.iter_errors(c)] == []


def test_the_flags_exist():
    surface = (Path(__file__).parents[1] / "compatibility/surface.txt").read_text().splitlines()
    calls = [m for line in commands() if (m := re.search(r"fugaku-llm (bench \w+|\w+)(.*)", line))]
    shown = {
        f"command {call[1]} {flag}".strip()
        for call in calls
        if call[1] != "run"  # It passes its options on to Snakemake.
        for flag in ["", *re.findall(r"--[\w-]+", call[2])]
    }
    assert len(shown) > 20 and shown <= set(surface)


def test_the_manual_stays_short():
    manual = [page for page in ROOT.glob("docs/*.md") if page.name != "configuration.md"]
    assert len(manual) <= 11 and sum(len(page.read_text().split()) for page in manual) <= 18_000
