"""`fugaku-llm prune`: lists what no run needs, and deletes it only when told to."""

import argparse

from fugaku_llm.dag.pruning import bytes_freed, prune, survey
from fugaku_llm.dag.records import no_such_run, runs_called
from fugaku_llm.errors import UserError
from fugaku_llm.store import STORE
from fugaku_llm.units import size_text


def main(parser: argparse.ArgumentParser, words: list[str]) -> None:
    parser.add_argument("--delete", action="store_true", help="delete; without it, only list")
    parser.add_argument(
        "--forget", action="append", default=[], metavar="NAME", help="give up this run or sweep"
    )
    parser.add_argument(
        "--old-weights",
        action="store_true",
        help="include trained weights that no run's current config needs",
    )
    parser.add_argument(
        "--intermediate",
        action="store_true",
        help="include the downloads and working files behind each finished corpus",
    )
    arguments = parser.parse_args(words)
    if not (STORE / "plans").is_dir():
        raise UserError("Nothing has run in this folder. Go to the one that holds store/.")
    called = {name: runs_called(name) for name in arguments.forget}
    for name in (name for name, runs in called.items() if not runs):
        raise no_such_run(name)
    forget = sorted({*called, *(run for runs in called.values() for run in runs)})
    also = {"old_weights": arguments.old_weights, "intermediate": arguments.intermediate}
    if arguments.delete:
        found, sizes = prune(forget=forget, **also)
    else:
        found = survey(forget=forget, **also)
        sizes = bytes_freed(found.unneeded)
    for folder, size in sizes.items():
        print(f"{size_text(size):>9}  {folder}")
    total = f"the folders above, {size_text(sum(sizes.values()))} in all"
    if not sizes:
        print("No folder is left to delete.")
    elif arguments.delete:
        print(f"Deleted {total}.")
    else:
        print(f"Nothing was deleted. With --delete, {total}, will be.")
    for name in forget:
        print(f"The run '{name}' {'is' if arguments.delete else 'would be'} forgotten.")
    if found.old_weights:
        print("These trained weights, and what they need, stay unless you add --old-weights:")
        for folder, size in bytes_freed(found.old_weights).items():
            print(f"{size_text(size):>9}  {folder}")
