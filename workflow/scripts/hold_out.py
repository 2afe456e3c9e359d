from fugaku_llm.corpus.heldout.choice import hold_out
from fugaku_llm.dag.job import job

with job() as (plan, threads):
    hold_out(plan.corpus, *map(int, threads))
