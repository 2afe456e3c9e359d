from fugaku_llm.dag.job import job
from fugaku_llm.evaluate.mt_bench.answers import answer_questions

with job() as (plan, (threads,)):
    assert plan.scores and plan.scores.mt_bench
    answer_questions(plan.scores.mt_bench, int(threads))
