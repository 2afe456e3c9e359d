"""Whatever pjstat prints, no job is taken for finished, and none is passed over."""

from contextlib import suppress
from itertools import product

from hypothesis import given
from hypothesis import strategies as st

from fugaku_llm.schedulers.base import NoAnswer
from fugaku_llm.schedulers.pjm import read_statuses

HEADER = "JOB_ID JOB_NAME ST EC PC SN REASON"
WORDS = [*HEADER.split(), "EXT", "RUN", "CCL", "ERR", "0", "1", "11", "-", "²", "٣", "9" * 5000]
LINES = st.lists(st.sampled_from(WORDS) | st.text(max_size=3), max_size=8).map(" ".join)
CODES = st.sampled_from(["0", "0", "1", "11", "180", "999", "-"])
ROWS = st.tuples(st.sampled_from(["QUE", "RUN", "HLD", "EXT", "EXT", "CCL", "RJT"]), *[CODES] * 3)


def table(rows):
    lines = (f"{100 + n} pre-{n} {' '.join(row)} -" for n, row in enumerate(rows))
    return "\n".join([HEADER, *lines]) + "\n"


def successes(statuses):
    return {status.id for status in statuses if status.ending and status.ending.kind == "success"}


def truly_successful(rows):
    clean = (("EXT", "0", "0", "0"), ("EXT", "0", "0", "-"))
    return {str(100 + n) for n, row in enumerate(rows) if row in clean}


@given(st.lists(LINES, max_size=5).map("\n".join))
def test_any_text_is_read_or_is_no_answer(text):
    with suppress(NoAnswer):
        assert all(status.id in text for status in read_statuses(text))


@given(st.lists(ROWS, max_size=5))
def test_a_table_gives_every_job_and_only_clean_ends_succeed(rows):
    with suppress(NoAnswer):
        statuses = read_statuses(table(rows))
        assert [status.id for status in statuses] == [str(100 + n) for n in range(len(rows))]
        assert successes(statuses) == truly_successful(rows)


def test_an_answer_cut_short_turns_no_failure_into_success():
    for row in product(["EXT", "CCL"], *[["0", "11", "-"]] * 3):
        for size in range(len(text := table([row]))):
            with suppress(NoAnswer):
                assert successes(read_statuses(text[:size])) <= truly_successful([row])
