from fugaku_llm.dag.job import job
from fugaku_llm.evaluate.mt_bench.judge import judge_answers

with job() as (plan, _):
    assert plan.scores and plan.scores.mt_bench
    judge_answers(plan.scores.mt_bench)
