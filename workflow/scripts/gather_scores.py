from fugaku_llm.evaluate.table import gather_scores
from fugaku_llm.pipeline.job import job

with job() as (plan, _):
    assert plan.scores
    gather_scores(plan.evaluation, plan.scores.scorings, plan.scores.mt_bench, plan.scores.table)
