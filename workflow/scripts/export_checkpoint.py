from fugaku_llm.dag.job import job
from fugaku_llm.train.export import export_pretrained

with job() as (plan, (digest,)):
    assert plan.scores
    model = plan.scores.checkpoints[digest]
    export_pretrained(plan.pretraining, model.artifact, model.step)
