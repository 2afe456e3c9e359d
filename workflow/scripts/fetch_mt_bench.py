from fugaku_llm.evaluate.mt_bench.fetch import fetch_questions
from fugaku_llm.pipeline.job import job

with job() as (plan, _):
    assert plan.scores and plan.scores.mt_bench
    fetch_questions(plan.scores.mt_bench)
