"""What the profiles check before Snakemake reads its command line, and fails obscurely on it."""

import sys
from itertools import takewhile
from pathlib import Path

from fugaku_llm.errors import UserError, require


def _config_files(words: list[str]) -> list[Path]:
    files: list[str] = []
    for at, word in enumerate(words):
        option, _, value = word.partition("=")
        if option in ("--configfile", "--configfiles"):
            files += [value] if value else takewhile(lambda w: w[:1] != "-", words[at + 1 :])
    return [path for path in map(Path, files) if path.is_file()]


def check(executor: str = "local") -> None:
    """Users' copies of the profiles call this, so it keeps its name."""
    try:
        if executor == "slurm":
            require("snakemake_executor_plugin_slurm", "slurm", "The slurm profile")
        for file in _config_files(sys.argv[1:]):
            _check_encoding(file)
    except UserError as error:
        sys.exit(f"error: {error}")


def _check_encoding(file: Path) -> None:
    try:
        (raw := file.read_bytes()).decode()
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise UserError(
            f"{file}, line {line}: this is not UTF-8 text. Save the file as UTF-8."
        ) from None
