import os
import time

import pytest

from fugaku_llm.bench.race import Race
from fugaku_llm.errors import UserError


def spinner(name, clock, seconds):
    def job():
        began, start = time.perf_counter(), clock()
        while clock() - start < seconds:
            pass
        return began, time.perf_counter()

    return job


def failing(name, clock, how):
    return (lambda: os._exit(9)) if how == "died" else (lambda: 1 / 0)


def test_contestants_overlap_while_their_clocks_never_run_together():
    with Race({"a": 0.01, "b": 0.01}, 1) as race:
        race.prepare(spinner, 0.5)
        [(a, (a_began, a_ended))], [(b, (b_began, b_ended))] = race.run(1).values()
    assert a_began < b_ended and b_began < a_ended
    assert 1 <= a + b <= 1.01 * (max(a_ended, b_ended) - min(a_began, b_began))


@pytest.mark.parametrize("how", ["died", "ZeroDivisionError"])
def test_a_failing_contestant_is_named(how):
    with pytest.raises(UserError, match=f"`a` failed.*{how}"), Race({"a": 0.01}, 1) as race:
        race.prepare(failing, how)
        race.run(1)
