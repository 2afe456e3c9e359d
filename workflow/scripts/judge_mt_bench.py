from fugaku_llm.evaluate.mt_bench.judge import judge_answers
from fugaku_llm.pipeline.job import job

with job() as (plan, _):
    assert plan.scores and plan.scores.mt_bench
    judge_answers(plan.scores.mt_bench)
