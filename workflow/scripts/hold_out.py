from fugaku_llm.corpus.heldout import hold_out
from fugaku_llm.dag.job import job

with job() as (plan, _):
    hold_out(plan.corpus)
