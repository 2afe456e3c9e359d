import sys
from pathlib import Path

from fugaku_llm.dag.job import job
from fugaku_llm.dag.sweep import Sweep
from fugaku_llm.report.sweep.page import write_sweep

with job():
    write_sweep(Sweep.read(Path(sys.argv[1])))
