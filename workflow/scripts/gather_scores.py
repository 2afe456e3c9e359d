from fugaku_llm.dag.job import job
from fugaku_llm.evaluate.table import gather_scores

with job() as (plan, _):
    assert plan.scores
    gather_scores(plan.evaluation, plan.scores.scorings, plan.scores.mt_bench, plan.scores.table)
