from fugaku_llm.dag.job import job
from fugaku_llm.train.export import export_model

with job() as (plan, (digest,)):
    assert plan.scores
    model = plan.scores.checkpoints[digest]
    export_model(plan.pretraining, model.artifact, model.step)
