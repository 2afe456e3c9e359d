from fugaku_llm.corpus.summary import summarize
from fugaku_llm.pipeline.job import job

with job() as (plan, _):
    summarize(plan.corpus)
