from fugaku_llm.dag.job import job
from fugaku_llm.evaluate.benchmarks.fetch import fetch_task

with job() as (plan, (digest,)):
    assert plan.scores
    fetch_task(plan.scores.benchmarks[digest])
