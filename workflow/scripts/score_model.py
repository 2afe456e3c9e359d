from fugaku_llm.dag.job import job
from fugaku_llm.evaluate.scoring import score_model

with job() as (plan, (threads,)):
    (model, mixture), train = plan.train.open(plan.settings), plan.settings.train
    samples = train.total_steps(model.context) * train.global_batch
    score_model(
        plan.settings.evaluate, plan.export, mixture, plan.evaluation, int(threads), samples
    )
