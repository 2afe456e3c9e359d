"""`fugaku-llm run`: Snakemake on the bundled workflow."""

import argparse
import json
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fugaku_llm.bundle import DEFAULT_CONFIG, RULES, SNAKEFILE
from fugaku_llm.config.load import load_settings, merge, read_config
from fugaku_llm.dag.targets import STAGE_TARGETS
from fugaku_llm.errors import UserError, require
from fugaku_llm.progress import VERBOSE_VARIABLE
from fugaku_llm.store import STORE, atomic_path, digest_of

TARGETS = (*STAGE_TARGETS, "gguf", "report", "all")
_CONFIG_FLAGS = ("--configfile", "--configfiles")


def config_files(given: Sequence[Path]) -> list[Path]:
    """In a project that `init` wrote, its own config comes first, as it does for `snakemake`."""
    own, snakefile = Path("config/config.yaml"), Path("Snakefile")
    in_project = snakefile.is_file() and re.search(rb"include:.*SNAKEFILE", snakefile.read_bytes())
    first = [own] if in_project and own.is_file() and not own.samefile(DEFAULT_CONFIG) else []
    return [*first, *given]


def _as_json(files: list[Path]) -> Path:
    """Snakemake reads only UTF-8, and tells little about a file that it cannot parse."""
    config: dict[str, Any] = {}
    for file in files:
        config = merge(config, read_config(file))
    text = json.dumps(config, default=str)
    path = STORE / "configs" / f"{digest_of(text)}.json"
    with atomic_path(path) as draft:
        draft.write_text(text)
    return path


def _is_config(word: str, before: str | None) -> bool:
    if before in _CONFIG_FLAGS or (before is None and word[:1] != "-" and word not in TARGETS):
        return True
    belongs_to_option = re.fullmatch(r"--(\S*profile|pjm-site)", before or "")
    return bool(re.fullmatch(r"[^-][^=]*\.(ya?ml|json)", word)) and not belongs_to_option


def _take_configs(words: list[str]) -> tuple[list[Path], list[str]]:
    """CONFIG may stand anywhere. Left to Snakemake, it would be a target, and silently ignored."""
    configs, rest = [], []
    for word, before in zip(words, [None, *words], strict=False):
        if _is_config(word, before):
            configs.append(Path(word))
        elif word not in _CONFIG_FLAGS:
            rest.append(word)
    return configs, rest


def _check_target(word: str, configs: Sequence[Path]) -> None:
    """A first word that is no target was taken for a config. Rules and files are targets too."""
    absent = [str(file) for file in configs if not file.exists()]
    rules = "".join(file.read_text(encoding="utf-8") for file in RULES.glob("*.smk"))
    for name in (*absent, word):
        known = name in TARGETS or f"rule {name}:" in rules or Path(name).exists()
        if re.fullmatch(r"\w+", name) and not known:
            targets = ", ".join(TARGETS)
            raise UserError(
                f"'{name}' is no config file and no target. The targets are: {targets}."
            )


def main(parser: argparse.ArgumentParser, words: list[str]) -> None:
    parser.usage = "%(prog)s [CONFIG ...] [TARGET] [SNAKEMAKE OPTION ...]"
    parser.epilog = (
        f"Each CONFIG merges onto those before it. TARGET is one of {', '.join(TARGETS)}. "
        "Other options, such as -n, go to Snakemake."
    )
    parser.add_argument("--verbose", action="store_true", help="show every job, and its details")
    if {"-h", "--help"} & set(words):
        parser.parse_args(["--help"])
    given, words = _take_configs(words)
    if re.search(r"--workflow-profile[ =]slurm\b", " ".join(words)):
        require("snakemake_executor_plugin_slurm", "slurm", "The slurm profile")
    if "--verbose" in words:
        # Snakemake's own would add its debugging output. Given twice, it does.
        words.remove("--verbose")
        os.environ[VERBOSE_VARIABLE] = "1"
    _check_target(words[0] if words else "all", given)
    files = config_files(given)
    # `--config` may supply what the files lack, so then the workflow alone can judge them.
    if "--config" not in words:
        load_settings(files)
    config = ["--configfile", str(_as_json(files))] if files else []
    command = [sys.executable, "-m", "snakemake", *config, "--snakefile", str(SNAKEFILE)]
    os.execv(sys.executable, [*command, *words])
