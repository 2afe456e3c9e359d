"""Takes damaged results out of the store, so that their jobs run again."""

import shutil
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from fugaku_llm.errors import UserError
from fugaku_llm.progress import log
from fugaku_llm.store.atomic import STORE, DamagedFile, read_json, remove
from fugaku_llm.store.contents import Entry, damaged_files, listed_files
from fugaku_llm.store.locks import FileLock
from fugaku_llm.store.usage import lock_file

SET_ASIDE = STORE / "damaged"
_NAMED_IN_FULL = 5


class Result(NamedTuple):
    """What one job leaves: a record, written last, and the files that it vouches for."""

    record: Path
    usual: Callable[[dict[str, Any]], dict[Path, Entry]] = lambda facts: {}
    """Its files, should the record be of the first release."""
    lock: Path | None = None
    """What its writer holds, if that is not a job whose output the record is."""


def find_damage(results: Iterable[Result]) -> dict[Result, list[Path]]:
    """The damaged files of each finished result that has any. This changes nothing."""
    damage: dict[Result, list[Path]] = {}
    expected: dict[Path, Entry] = {}
    owners: dict[Path, Result] = {}
    for result in results:
        try:
            facts = read_json(result.record)
            listed = listed_files(result.record.parent, facts)
            if listed is None:
                listed = _within(result.record.parent, result.usual(facts))
        except (FileNotFoundError, NotADirectoryError):
            continue
        except (DamagedFile, KeyError, TypeError, ValueError):
            damage[result] = [result.record]
            continue
        expected |= listed
        owners |= dict.fromkeys(listed, result)
    for file in damaged_files(expected):
        damage.setdefault(owners[file], []).append(file)
    return damage


def _within(folder: Path, files: dict[Path, Entry]) -> dict[Path, Entry]:
    if any(".." in file.parts or not file.is_relative_to(folder) for file in files):
        raise DamagedFile(f"A record of {folder} names a file outside that folder.")
    return files


class Mender:
    """A file that differs may hold a user's edit, so it is moved aside and not deleted."""

    def __init__(self, *, dry_run: bool) -> None:
        self.dry_run = dry_run
        self._findings: list[str] = []

    def mend(self, results: Iterable[Result]) -> None:
        """Undo each damaged result."""
        for result in find_damage(results):
            with FileLock(result.lock or lock_file(result.record)) as lock:
                # A job may have been making it anew while we looked.
                if lock.acquire() and (files := find_damage([result]).get(result)):
                    # The record goes last, so that a kill in between hides no damage.
                    for file in files:
                        self.set_aside(file)
                    self.retract(result.record)

    def retract(self, record: Path) -> None:
        if not self.dry_run:
            record.unlink(missing_ok=True)

    def set_aside(self, file: Path) -> None:
        there = file.exists()
        self._findings.append(f"{file} is {'truncated or altered' if there else 'missing'}")
        if self.dry_run or not there:
            return
        folder = STORE / file.relative_to(STORE).parts[0]
        if not file.parent.resolve().is_relative_to(folder.resolve()):
            raise UserError(f"{file} lies behind a link out of {folder}. Delete that link.")
        aside = SET_ASIDE / file.relative_to(STORE)
        aside.parent.mkdir(parents=True, exist_ok=True)
        remove(aside)
        with suppress(FileNotFoundError):
            shutil.move(file, aside)
        self._findings[-1] += f", and is now {aside}"

    def report(self) -> None:
        if not self._findings:
            return
        lines = self._findings[:_NAMED_IN_FULL]
        if more := len(self._findings) - len(lines):
            lines.append(f"and {more:,} more")
        outlook = "A real run would make them again, with more jobs than this dry run lists"
        log.warning(
            "The store has damaged files. %s:\n  %s",
            outlook if self.dry_run else "They will be made again when they are needed",
            "\n  ".join(lines),
        )
