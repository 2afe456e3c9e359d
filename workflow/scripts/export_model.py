from fugaku_llm.dag.job import job
from fugaku_llm.train.export import export_pretrained

with job() as (plan, _):
    export_pretrained(plan.pretraining, plan.export)
