"""Fujitsu's job manager: `pjsub`, `pjstat` and `pjdel`."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from fugaku_llm.schedulers.base import (
    Ending,
    Full,
    NoAnswer,
    Outage,
    Refused,
    Status,
    Survived,
    ask,
    ask_to_submit,
    said,
)

_ITEMS = {
    "jid": "JOB_ID",
    "jnam": "JOB_NAME",
    "st": "ST",
    "ec": "EC",
    "pc": "PC",
    "sn": "SN",
    "ermsg": "REASON",
}
_LIVING = {"ACC", "QUE", "RNA", "RNP", "RUN", "RNE", "RNO", "HLD", "SPP", "SPD", "RSM"}
_ENDED = {"EXT", "CCL", "RJT", "ERR"}
_IDS_IN_A_QUESTION = 200
# The queue is closed, the system was being reconfigured, the user has too many jobs.
_NOT_NOW = {59, 68, 72}
# The manager is unreachable or has failed, perhaps after it took the job.
_OUTAGES = {90, 91}
_HISTORY_DAYS = 90

_PREEMPTED = Ending("fault", "was pre-empted by another job")
_CANCELLED = Ending("cancelled", "was cancelled")
_REFUSED = Ending("refused", "was refused by the scheduler")
_OUT_OF_MEMORY = Ending("memory", "ran out of memory")
_BY_PJM_CODE = {
    1: _CANCELLED,
    2: _REFUSED,
    3: _REFUSED,
    4: Ending("cancelled", "was stopped by pjhold"),
    6: Ending("cancelled", "was dropped by a step dependency"),
    7: Ending("fault", "was stopped for a deadline, such as planned maintenance"),
    8: _REFUSED,
    11: Ending("time", "reached its time limit"),
    12: _OUT_OF_MEMORY,
    13: Ending("failure", "went over its disk limit"),
    16: Ending("refused", "could not reach its folder or its log. Check site.volumes"),
    18: _PREEMPTED,
    20: Ending("fault", "was lost to a node fault"),
    21: Ending("fault", "could not start its shell"),
    22: Ending("fault", "was lost to an interconnect fault"),
    23: _OUT_OF_MEMORY,
    180: Ending("fault", "was lost to a storage fault"),
}
_OTHER_FAULT = Ending("fault", "was lost to a fault of the system")


def _ending(row: dict[str, str]) -> Ending:
    state, reason = row["ST"], row.get("REASON", "-")
    code, status, signal = (
        int(text) if re.fullmatch(r"[0-9]{1,9}", text := row.get(key, "-")) else None
        for key in ("PC", "EC", "SN")
    )
    if reason.startswith("ANOTHER JOB"):
        ending = _PREEMPTED
    elif code:
        ending = _BY_PJM_CODE.get(code, _OTHER_FAULT)
    elif state != "EXT":
        ending = {"CCL": _CANCELLED, "RJT": _REFUSED, "ERR": _OTHER_FAULT}[state]
    elif code is None or status is None or "SN" not in row:
        raise NoAnswer(f"pjstat gives no PC, EC or SN for job {row['JOB_ID']}, which has ended")
    elif signal:
        return Ending("failure", f"was killed by signal {signal}")
    elif status:
        return Ending("failure", f"failed with exit status {status}")
    else:
        return Ending("success", "finished")
    details = [state, *([f"PC {code}"] if code else []), *([reason] if reason != "-" else [])]
    return Ending(ending.kind, f"{ending.reason} ({', '.join(details)})")


def _rows(output: str) -> list[dict[str, str]]:
    """A job's line that cannot be read is an error: passing over it would lose a living job."""
    columns, rows = list(_ITEMS.values()), []
    for line in output.splitlines():
        words = line.split()
        if "JOB_ID" in words[:1]:
            columns = words
        elif len(words) > 2 and all(word.isdecimal() for word in words[:3]):
            continue  # The counts of a summary.
        elif words and re.fullmatch(r"[0-9]+", words[0]):
            row = dict(zip(columns, line.strip().split(None, len(columns) - 1), strict=False))
            if row.get("ST") not in _LIVING | _ENDED:
                raise NoAnswer(f"pjstat printed a line that cannot be read: {line.strip()[:200]}")
            rows.append(row)
    return rows


def _status(row: dict[str, str]) -> Status:
    ending = _ending(row) if row["ST"] in _ENDED else None
    return Status(row["JOB_ID"], row.get("JOB_NAME", ""), ending, held=row["ST"] == "HLD")


def read_statuses(output: str) -> list[Status]:
    """From what `pjstat -v --choose` prints, with or without its header."""
    return [_status(row) for row in _rows(output)]


def _pjstat(items: Iterable[str], *arguments: str) -> str:
    answer = ask("pjstat", "-v", "--choose", ",".join(items), *arguments)
    text = answer.stdout + answer.stderr
    # The status of an empty list is not documented.
    empty = answer.returncode == 1 and not text.strip()
    if "[ERR.]" in text or (answer.returncode and not empty):
        raise NoAnswer(said(answer))
    return answer.stdout


class Pjm:
    def __init__(self, options: Sequence[str] = ()) -> None:
        """`options` are for pjsub's command line."""
        self._options = options

    def submit(self, script: Path) -> str:
        answer = ask_to_submit("pjsub", *self._options, str(script))
        text = answer.stdout + answer.stderr
        if accepted := re.search(r"pjsub Job ([0-9]+) submitted", text):
            return accepted[1]
        codes = set(map(int, re.findall(r"\[ERR\.\] PJM ([0-9]+)", text)))
        if "not a data area" in text or codes - _NOT_NOW - _OUTAGES:
            raise Refused(said(answer))
        raise (Outage if codes & _OUTAGES else Full if codes else NoAnswer)(said(answer))

    def statuses(self, ids: Sequence[str]) -> list[Status]:
        found: list[Status] = []
        for start in range(0, len(ids), _IDS_IN_A_QUESTION):
            batch = ids[start : start + _IDS_IN_A_QUESTION]
            # In this order, a job that ends between the two questions is still seen.
            found += read_statuses(_pjstat(_ITEMS, *batch))
            if rest := sorted(set(batch) - {status.id for status in found}):
                found += read_statuses(_pjstat(_ITEMS, "-H", f"day={_HISTORY_DAYS}", *rest))
        return found

    def ids_by_name(self) -> dict[str, str]:
        text = _pjstat(("jid", "jnam")) + "\n" + _pjstat(("jid", "jnam"), "-H")
        rows = re.findall(r"^ *([0-9]+) +(\S+)", text, re.MULTILINE)
        return {name: number for number, name in rows}

    def cancel(self, ids: Sequence[str]) -> None:
        answer = ask("pjdel", *ids)
        codes = set(re.findall(r"\[ERR\.\] PJM ([0-9]+)", answer.stdout + answer.stderr))
        if answer.returncode and not (codes and codes <= {"0112", "0113"}):
            raise NoAnswer(said(answer))
        # A job refuses with 0113 in its prologue, and then runs.
        if "0113" in codes and (living := [s.id for s in self.statuses(ids) if not s.ending]):
            raise Survived(living)


def is_running(job_id: str) -> bool:
    return any(row["ST"] in _LIVING for row in _rows(_pjstat(_ITEMS, job_id)))
