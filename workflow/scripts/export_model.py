from fugaku_llm.dag.job import job
from fugaku_llm.train.export import export_model

with job() as (plan, _):
    export_model(plan.pretraining, plan.export)
