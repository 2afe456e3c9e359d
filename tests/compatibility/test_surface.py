"""`surface.txt` lists the public names. A line may be added on purpose, and never removed."""

import dataclasses
import re
from pathlib import Path

import pytest

import fugaku_llm
from fugaku_llm import cli, preflight
from fugaku_llm.bundle import ROOT
from fugaku_llm.cli.bench import SUITES
from fugaku_llm.cli.run import TARGETS
from fugaku_llm.config.reference import sections
from fugaku_llm.config.stages import BUILT_IN_STAGES
from fugaku_llm.progress import VERBOSE_VARIABLE

PINNED = Path(__file__).with_name("surface.txt")


def commands(capsys):
    for command in ("", *cli.COMMANDS, *(f"bench {suite}" for suite in SUITES)):
        with pytest.raises(SystemExit):
            cli.main([*command.split(), "--help"])
        yield f"command {command}".strip()
        for line in re.findall(r"^  (-.*?)(?:  |$)", capsys.readouterr().out, re.MULTILINE):
            flags = set(re.findall(r"--[\w-]+", line)) - {"--help"}
            yield from (" ".join(["command", *command.split(), flag]) for flag in flags)


def config_keys():
    yield from (f"stage {name}" for name in BUILT_IN_STAGES)
    for path, fields in sections().items():
        for key, field in fields.items():
            name = f"key {f'{path}.{key}'.lstrip('.')}"
            yield name
            for one in (field, field.get("items", {}), *field.get("anyOf", [])):
                yield from (f"{name} = {choice}" for choice in one.get("enum", []))


def workflow_names():
    text = "".join(path.read_text() for path in ROOT.glob("workflow/rules/*.smk"))
    yield from (f"rule {name}" for name in {*TARGETS, *re.findall(r"rule (\w+):", text)})
    yield from (f"profile {path.name}" for path in ROOT.glob("profiles/*"))
    yield from (f"preset {path.name}" for path in ROOT.glob("config/presets/*"))


def python_names():
    from snakemake_executor_plugin_pjm import ExecutorSettings

    yield from (f"python fugaku_llm.{name}" for name in fugaku_llm.__all__)
    yield f"python {preflight.__name__}.{preflight.check.__name__}"
    yield f"variable {VERBOSE_VARIABLE}"
    for field in dataclasses.fields(fugaku_llm.Document):
        yield f"python fugaku_llm.Document.{field.name}"
    for field in dataclasses.fields(ExecutorSettings):
        yield f"executor --pjm-{field.name.replace('_', '-')}"


def test_the_public_surface_is_the_pinned_one(capsys, tmp_path):
    names = {*commands(capsys), *config_keys(), *workflow_names(), *python_names()}
    pinned = set(PINNED.read_text().splitlines())
    assert not pinned - names, "These are released, and users' scripts rely on them."
    (tmp_path / PINNED.name).write_text("".join(f"{name}\n" for name in sorted(names)))
    assert not names - pinned, f"To promise these for good, copy {tmp_path / PINNED.name}."
