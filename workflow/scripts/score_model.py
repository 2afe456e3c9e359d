from fugaku_llm.evaluate.scoring import score_model
from fugaku_llm.pipeline.job import job

with job() as (plan, (threads,)):
    mixture = plan.train.open(plan.settings)[1]
    score_model(plan.settings.evaluate, plan.export, mixture, plan.evaluation, int(threads))
