"""`fugaku-llm bench`."""

import argparse
import importlib

SUITES = ("gemm", "step", "learn", "score", "tune", "collectives", "data")


def main(parser: argparse.ArgumentParser, words: list[str]) -> None:
    parser.add_argument("suite", choices=SUITES, help="each has its own --help")
    name = parser.parse_args(words[:1]).suite
    suite = importlib.import_module(f"fugaku_llm.bench.{name}")
    parser = argparse.ArgumentParser(prog=f"{parser.prog} {name}", description=suite.__doc__)
    parser.add_argument("--json", action="store_true", help="print JSON")
    suite.add_arguments(parser)
    arguments = parser.parse_args(words[1:])
    if (result := suite.run(arguments)) is not None:
        print(result.as_json() if arguments.json else result.as_table())
