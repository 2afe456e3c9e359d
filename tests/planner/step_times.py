"""Planned against measured step times: `python -m tests.planner.step_times`, on a calm machine."""

from fugaku_llm.planner.hardware import Hardware
from fugaku_llm.planner.step import step_time
from tests.planner.measure import measure, workload

LAYOUTS = [
    {},
    {"data": 2},
    {"tensor": 2},
    {"pipeline": 2, "micro_batch": 2},
    {"data": 2, "zero": 2},
    {"threads": 2},
]

if __name__ == "__main__":
    for layout in LAYOUTS:
        work = workload(4, 256, 256, 8192, global_batch=8, **layout)
        seconds, _ = measure(work, steps=6)
        planned = step_time(work, Hardware.of(None, work)).total
        print(f"{layout}: planned {planned:.3f} s, measured {seconds:.3f} s", flush=True)
