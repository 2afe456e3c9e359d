from fugaku_llm.dag.job import job
from fugaku_llm.evaluate.mt_bench.fetch import fetch_questions

with job() as (plan, _):
    assert plan.scores and plan.scores.mt_bench
    fetch_questions(plan.scores.mt_bench)
