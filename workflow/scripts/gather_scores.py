from fugaku_llm.dag.job import job
from fugaku_llm.evaluate.table import gather_scores

with job() as (plan, _):
    assert plan.scores
    scores = plan.scores
    gather_scores(plan.heldout_scores, scores.scorings, scores.mt_bench, scores.table)
