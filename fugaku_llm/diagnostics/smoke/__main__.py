"""Apart from `job.py`, since the ranks must be able to import what they are sent."""

from fugaku_llm.diagnostics.smoke.job import main

main()
