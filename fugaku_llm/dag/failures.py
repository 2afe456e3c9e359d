"""Failed jobs' messages, which the driver repeats as its last words and `status` shows."""

import shutil
from contextlib import suppress
from pathlib import Path

from fugaku_llm.dag.sweep import plan_file_behind
from fugaku_llm.errors import UserError
from fugaku_llm.store import read_json, write_json


def _folder(plan_file: Path) -> Path:
    return plan_file.with_suffix(".failures")


def _file(plan_file: Path, output: Path, log_file: Path) -> Path:
    return _folder(plan_file_behind(plan_file, output)) / f"{log_file.stem}.json"


def record_failure(plan_file: Path, output: Path, log_file: Path, message: str) -> bool:
    """Whether that could be written."""
    with suppress(OSError, UserError):
        write_json(_file(plan_file, output, log_file), {"message": message})
        return True
    return False


def forget_failure(plan_file: Path, output: Path, log_file: Path) -> None:
    _file(plan_file, output, log_file).unlink(missing_ok=True)


def forget_failures(plan_file: Path) -> None:
    shutil.rmtree(_folder(plan_file), ignore_errors=True)


def failures_of(*plan_files: Path) -> list[str]:
    messages = []
    for file in (file for plan in plan_files for file in sorted(_folder(plan).glob("*.json"))):
        # A job that is tried again removes its own.
        with suppress(FileNotFoundError):
            messages.append(read_json(file)["message"])
    return list(dict.fromkeys(messages))
