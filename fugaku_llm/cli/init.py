"""`fugaku-llm init`: a project that uses the installed workflow, and so follows its upgrades."""

import argparse
import shlex
from pathlib import Path

from fugaku_llm.bundle import DEFAULT_CONFIG, ROOT, SCHEMA
from fugaku_llm.errors import UserError

_SNAKEFILE = """\
# The installed fugaku-llm workflow, with this project's config. Add your own rules below.
from fugaku_llm.bundle import SNAKEFILE


configfile: "config/config.yaml"


include: SNAKEFILE


workflow.default_target = "all"
"""

_BUILD_SCRIPT = Path("scripts/build-environment.sh")
_FORWARDER = """\
#!/bin/sh
# Builds the compute nodes' environment, with the script of the installed fugaku-llm.
exec bash {} "$@"
"""

_SCHEMA_LINE = "# yaml-language-server: $schema=schema.json\n"

_OWN_SOURCE = """\
# To train on your own text, replace the list below with one like this:
#
# sources:
#   - {name: mine, type: files, path: corpus/}   # a file, a folder or a glob
#
# If you mean to compare cleaning recipes, also set `corpus: {heldout_by: original}`.
#
"""


def _preset(file: Path) -> str:
    """In a project it merges onto config/config.yaml, and must not inherit that one's recipe."""
    text = file.read_text(encoding="utf-8")
    return text if "\nrecipe:" in text else text.replace("\nname:", "\nrecipe: fugaku\nname:", 1)


def main(parser: argparse.ArgumentParser, words: list[str]) -> None:
    parser.add_argument("folder", nargs="?", type=Path, default=Path(), help="by default, here")
    folder = parser.parse_args(words).folder
    config = DEFAULT_CONFIG.read_text(encoding="utf-8")
    config = config.replace("\nsources:", f"\n{_OWN_SOURCE}sources:", 1)
    files = {
        Path("Snakefile"): _SNAKEFILE,
        Path("config/config.yaml"): _SCHEMA_LINE + config,
        _BUILD_SCRIPT: _FORWARDER.format(shlex.quote(str(ROOT / _BUILD_SCRIPT))),
        **{file.relative_to(ROOT): _preset(file) for file in ROOT.glob("config/presets/*.yaml")},
        **{
            file.relative_to(ROOT): file.read_text(encoding="utf-8")
            for file in (SCHEMA, *sorted(ROOT.glob("profiles/*/*.yaml")))
        },
    }
    taken = [path for name in files if (path := folder / name).exists()]
    if blocker := next(iter(taken), folder if folder.is_file() else None):
        raise UserError(f"{blocker} exists already, so nothing was written. Name a new folder.")
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    (folder / _BUILD_SCRIPT).chmod(0o755)
    print(f"Wrote a project. Edit {folder / 'config/config.yaml'}, then:")
    print(f"  cd {shlex.quote(str(folder))}\n  snakemake" if folder != Path() else "  snakemake")
