from fugaku_llm.pipeline.job import job

from fugaku_llm.corpus.heldout import hold_out

with job() as (plan, _):
    hold_out(plan.corpus)
