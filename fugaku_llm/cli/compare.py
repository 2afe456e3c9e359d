"""`fugaku-llm compare`."""

import argparse
import os
from pathlib import Path

from fugaku_llm.errors import UserError
from fugaku_llm.store import atomic_path


def _positive(word: str) -> int:
    try:
        if (number := int(float(word))) > 0:
            return number
    except (ValueError, OverflowError):
        pass
    raise argparse.ArgumentTypeError(f"expected a positive number, got {word!r}")


def _arguments(parser: argparse.ArgumentParser, words: list[str]) -> argparse.Namespace:
    add = parser.add_argument
    add(
        "first", metavar="A", help="a run's name, or its folder in any project's results/ or store/"
    )
    add("others", metavar="B", nargs="+", help="the runs to set against A")
    scoring = parser.add_mutually_exclusive_group().add_argument
    scoring("--text", metavar="PATH", help="score on these documents, not on the held-out ones")
    scoring("--no-scoring", action="store_true", help="load no model, and read no corpus")
    add("--text-field", metavar="KEY", default="text", help="where a row of PATH has its text")
    add(
        "--bytes",
        metavar="N",
        type=_positive,
        default=200_000,
        help="about how much of each source to score; default: 200000",
    )
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    add("--threads", metavar="N", type=_positive, default=cores, help="default: every core")
    add("--html", metavar="FILE", type=Path, help="also write a page with charts")
    add("--json", action="store_true", help="print JSON")
    return parser.parse_intermixed_args(words)


def main(parser: argparse.ArgumentParser, words: list[str]) -> None:
    arguments = _arguments(parser, words)
    page = arguments.html
    # Through a link such as results/NAME/report.html, the page would replace a run's own.
    if page and (
        page.suffix.lower() not in (".html", ".htm") or page.is_dir() or page.is_symlink()
    ):
        raise UserError(f"--html: cannot write a page to {page}. Name a file such as compare.html.")

    from fugaku_llm.report.compare.common import score_common_text
    from fugaku_llm.report.compare.comparison import Comparison, open_runs
    from fugaku_llm.report.compare.terminal import as_text
    from fugaku_llm.report.compare.texts import users_documents

    runs = open_runs([arguments.first, *arguments.others], with_text=not arguments.no_scoring)
    common = None
    if not arguments.no_scoring:
        path = arguments.text
        own = None if path is None else users_documents(path, arguments.text_field)
        common = score_common_text(runs, own, arguments.bytes, arguments.threads)
    comparison = Comparison(runs, common)
    print(comparison.as_json() if arguments.json else as_text(comparison), flush=True)
    if page:
        try:
            with atomic_path(page) as draft:
                draft.write_text(comparison.as_html(), encoding="utf-8")
        except OSError as error:
            raise UserError(f"--html: cannot write {page}: {error.strerror}.") from None
    if common and common.table.empty:
        raise SystemExit(1)
