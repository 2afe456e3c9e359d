from fugaku_llm.pipeline.job import job

from fugaku_llm.corpus.summary import summarize

with job() as (plan, _):
    summarize(plan.corpus)
