from fugaku_llm.dag.job import job
from fugaku_llm.evaluate.scoring import score_model

with job() as (plan, (threads,)):
    mixture = plan.train.open(plan.settings)[1]
    score_model(plan.settings.evaluate, plan.export, mixture, plan.evaluation, int(threads))
