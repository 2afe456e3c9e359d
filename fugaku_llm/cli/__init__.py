"""The `fugaku-llm` command. Each subcommand is a module, imported only when it is used."""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence

from fugaku_llm.errors import plain_message

COMMANDS = {
    "init": "write a project with a config to edit",
    "run": "run the workflow in the working directory",
    "status": "show how far each run has come",
    "prune": "free the disk space of results that no run needs",
    "doctor": "check a cluster site before any hours are spent",
    "plan": "estimate a config's memory, time and job shape",
    "generate": "continue a prompt, or chat, with a trained model",
    "compare": "set runs side by side",
    "verify": "check that a parallel layout computes what one process does",
    "drill": "kill, starve and damage a tiny run, and check that it recovers",
    "rankmap": "place a layout's ranks on a Tofu job, for mpiexec --vcoordfile",
    "bench": "time our kernels, recipe, collectives or data stages beside their peers",
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="fugaku-llm",
        usage="fugaku-llm COMMAND [-h] ...",
        description="Pretrain a Japanese/English GPT on CPUs, from a laptop to Fugaku.",
        epilog="commands:\n" + "\n".join(f"  {name:10}{text}" for name, text in COMMANDS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="store_true", help="print the version")
    parser.add_argument("command", choices=COMMANDS, metavar="COMMAND", help="one of those below")
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    words = list(sys.argv[1:] if argv is None else argv)
    if words[:1] == ["--version"]:
        from importlib.metadata import version  # Slow to import.

        print(f"fugaku-llm {version('fugaku-llm')}")
        return
    name = _parser().parse_args(words[:1] or ["--help"]).command
    parser = argparse.ArgumentParser(prog=f"fugaku-llm {name}", description=COMMANDS[name])
    try:
        from fugaku_llm.progress import start_logging

        start_logging()
        importlib.import_module(f"fugaku_llm.cli.{name}").main(parser, words[1:])
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:
        # As in `| head`. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except Exception as error:
        if (message := plain_message(error)) is None:
            raise
        sys.exit(f"error: {message}")
