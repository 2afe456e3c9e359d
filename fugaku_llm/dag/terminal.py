"""The calm terminal: a line for each stage, and the progress of the one that runs.

All that it knows of a job comes from the job's logs, so it works alike on a cluster.
"""

import re
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from tqdm import tqdm

from fugaku_llm.progress import log, warnings_shown

_RULES = {
    "download": "download fetch_tokenizer fetch_starting_point fetch_instructions fetch_tasks "
    "fetch_reference fetch_mt_bench",
    "corpus": "clean_part find_duplicates hold_out split_part summarize_corpus",
    "tokenizer": "prepare_tokenizer",
    "shards": "shard_part mix_sources prepare_instructions",
    "train": "pretrain skip_pretraining",
    "tune": "tune_model",
    "export": "export_model export_tuned export_checkpoint write_gguf",
    "evaluate": "score_model run_benchmarks answer_mt_bench judge_mt_bench gather_scores",
    "report": "write_report write_sweep",
    "": "measure_tokenizer write_cards",
}
_STAGE_OF = {rule: stage for stage, rules in _RULES.items() for rule in rules.split()}
# In a sweep, the jobs of these appear only as runs end.
_WAITS_FOR = {"tune": ["train"]} | {s: ["train", "tune"] for s in ("export", "evaluate", "report")}

_RECORD = re.compile(r"^\d{4}-\d\d-\d\d [\d:,]+ ([A-Z]+) ", re.MULTILINE)
_MOST_FOLLOWED = 8
_FIRST_PAUSE, _LONGEST_PAUSE = 30.0, 1800.0


def stage_of(rule: str) -> str:
    """A user's own rule is a stage by itself. Moments' work has none."""
    return _STAGE_OF.get(rule, rule)


class _Tail:
    """What is appended to a log from now on."""

    def __init__(self, path: Path) -> None:
        self._path, self._offset = path, 0
        with suppress(OSError):
            self._offset = path.stat().st_size

    def records(self) -> Iterator[tuple[str, str]]:
        """Each one's level and text."""
        added = b""
        with suppress(OSError), self._path.open("rb") as file:
            file.seek(self._offset)
            added = file.read()
        whole = added[: added.rfind(b"\n") + 1]
        self._offset += len(whole)
        parts = _RECORD.split(whole.decode(errors="replace"))[1:]
        return zip(parts[::2], (text.rstrip() for text in parts[1::2]), strict=True)


@dataclass
class _Stage:
    left: int = 0
    done: int = 0
    running: int = 0
    earlier_seconds: float = 0.0
    busy_since: float = 0.0
    pause: float = _FIRST_PAUSE
    """In a pipe: how long until its next line of progress."""
    last_line: float = 0.0

    @property
    def seconds(self) -> float:
        """For how long any of its jobs has run, or stood in a queue."""
        return self.earlier_seconds + (time.monotonic() - self.busy_since if self.running else 0)


@dataclass
class _Job:
    stage: str
    tails: list[_Tail]
    progress: str = ""


class Terminal:
    def __init__(self, outcome_of: Callable[[str], str], poll_seconds: float) -> None:
        """`outcome_of` tells what a finished stage has made."""
        self._outcome_of = outcome_of
        self._stages = {name: _Stage() for name in _RULES}
        self._jobs: dict[Hashable, _Job] = {}
        self._lock, self._closed = threading.RLock(), threading.Event()
        self._line = tqdm(
            bar_format="{desc}", leave=False, dynamic_ncols=True, disable=not sys.stderr.isatty()
        )
        threading.Thread(target=self._follow, args=[poll_seconds], daemon=True).start()

    def expect(self, stages: Iterable[str]) -> None:
        """The stage of each job that is still to finish."""
        with self._lock:
            counts = Counter(stages)
            for name in self._stages | counts:
                self._stages.setdefault(name, _Stage()).left = counts[name]

    def begin(self, key: Hashable, name: str, logs: Sequence[Path]) -> None:
        with self._lock:
            stage = self._stages.setdefault(name, _Stage(left=1))
            if not stage.running:
                stage.busy_since = time.monotonic()
            stage.running += key not in self._jobs
            self._jobs[key] = _Job(name, list(map(_Tail, logs)))

    def end(self, key: Hashable, *, finished: bool) -> None:
        with self._lock:
            if job := self._jobs.pop(key, None):
                self._read(job)
                stage = self._stages[job.stage]
                stage.earlier_seconds, stage.busy_since = stage.seconds, time.monotonic()
                stage.running -= 1
                stage.left, stage.done = stage.left - finished, stage.done + finished

    def announce_finished_stages(self) -> None:
        with self._lock:
            for name, stage in self._stages.items():
                awaited = any(self._stages[other].left for other in _WAITS_FOR.get(name, ()))
                if name and stage.done and stage.left <= 0 and not awaited:
                    self._line.set_description_str("", refresh=False)
                    log.info("%s", _line(name, stage, self._outcome_of(name)))
                    self._stages[name] = _Stage()

    def make_room(self) -> None:
        """For a line that another writes."""
        self._line.clear()

    def close(self) -> None:
        with self._lock:
            self._closed.set()
            for key in list(self._jobs):
                self.end(key, finished=False)
            self._line.close()

    def _follow(self, poll_seconds: float) -> None:
        while not self._closed.wait(poll_seconds):
            with self._lock, suppress(OSError):
                for job in islice(self._jobs.values(), _MOST_FOLLOWED):
                    self._read(job)
                if oldest := next((job for job in self._jobs.values() if job.stage), None):
                    self._show(oldest)

    def _read(self, job: _Job) -> None:
        for level, text in (record for tail in job.tails for record in tail.records()):
            if level == "PROGRESS":
                job.progress = text.removeprefix(f"{job.stage}: ")
            elif level == "NOTICE":
                log.info("%s", text)
            elif level == "WARNING" and text not in warnings_shown:
                log.warning("%s", text)

    def _show(self, job: _Job) -> None:
        stage, parts = self._stages[job.stage], [job.progress] if job.progress else []
        if (total := stage.done + stage.left) > 1:
            parts.insert(0, f"{stage.done:,} of {total:,} jobs done")
            if stage.done and stage.left > stage.running:
                left = stage.seconds / stage.done * stage.left
                parts[0] += f", about {tqdm.format_interval(left)} left"
        line = _line(job.stage, stage, "; ".join(parts) or "running")
        if not self._line.disable:
            self._line.set_description_str(line)
        elif stage.seconds - stage.last_line >= stage.pause:
            log.info("%s", line)
            stage.last_line, stage.pause = stage.seconds, min(2 * stage.pause, _LONGEST_PAUSE)


def _line(name: str, stage: _Stage, text: str) -> str:
    return f"{name:10} {tqdm.format_interval(round(stage.seconds))}  {text}".rstrip()
