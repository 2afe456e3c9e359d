"""`metrics.jsonl`, and the same numbers for TensorBoard."""

import json
import math
import time
from pathlib import Path
from typing import Any

from fugaku_llm.errors import UserError
from fugaku_llm.store import atomic_path
from fugaku_llm.train.folder import RunFolder


def read_metrics(path: Path, last: int = 0) -> list[dict[str, Any]]:
    """The whole rows, or the `last` few. A running job may be halfway through one more."""
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    return _parsed(path, lines[-last:])


def read_first_row(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        return _parsed(path, [file.readline()])[0]


def _parsed(path: Path, lines: list[bytes]) -> list[dict[str, Any]]:
    try:
        return [json.loads(line) for line in lines]
    except ValueError:
        raise UserError(f"{path} is damaged. Copy it back from the newest checkpoint.") from None


class MetricsWriter:
    """Starts both files again from a checkpoint's rows, so that each step appears once."""

    def __init__(self, folder: RunFolder, earlier: list[dict[str, Any]]) -> None:
        from tensorboard.summary.writer.record_writer import RecordWriter

        with atomic_path(folder.metrics) as draft:
            draft.write_text("".join(map(_line, earlier)), encoding="utf-8")
        self._metrics = folder.metrics.open("a", encoding="utf-8")
        board = folder.path / "tensorboard"
        board.mkdir(exist_ok=True)
        for old in board.glob("events.out.tfevents.*"):
            old.unlink()
        # A running TensorBoard follows a new file only if its name sorts after the last one's.
        self._board = RecordWriter((board / f"events.out.tfevents.{time.time_ns()}").open("wb"))
        self._event(file_version="brain.Event:2", wall_time=time.time())
        for row in earlier:
            self._plot(row)

    def write(self, row: dict[str, Any]) -> None:
        row = {key: _finite(value) for key, value in row.items()}
        self._metrics.write(_line(row))
        self._metrics.flush()
        self._plot(row)

    def _plot(self, row: dict[str, Any]) -> None:
        scalars = [
            {"tag": name, "simple_value": value}
            for name, value in row.items()
            if name not in ("step", "time") and value is not None
        ]
        self._event(step=row["step"], wall_time=row["time"], summary={"value": scalars})

    def _event(self, **fields: Any) -> None:
        from tensorboard.compat.proto.event_pb2 import Event

        self._board.write(Event(**fields).SerializeToString())
        self._board.flush()


def _finite(value: Any) -> Any:
    """JSON has no NaN."""
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _line(row: dict[str, Any]) -> str:
    return json.dumps(row, ensure_ascii=False) + "\n"
