from fugaku_llm.evaluate.benchmarks.fetch import fetch_task
from fugaku_llm.pipeline.job import job

with job() as (plan, (digest,)):
    assert plan.scores
    fetch_task(plan.scores.benchmarks[digest])
