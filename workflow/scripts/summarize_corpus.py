from fugaku_llm.corpus.summary import summarize
from fugaku_llm.dag.job import job

with job() as (plan, _):
    summarize(plan.corpus)
