from fugaku_llm.evaluate.mt_bench.answers import answer_questions
from fugaku_llm.pipeline.job import job

with job() as (plan, (threads,)):
    assert plan.scores and plan.scores.mt_bench
    answer_questions(plan.scores.mt_bench, int(threads))
