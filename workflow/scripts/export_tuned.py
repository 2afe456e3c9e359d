from fugaku_llm.dag.job import job
from fugaku_llm.train.export import export_model

with job() as (plan, _):
    assert plan.instruct
    export_model(plan.instruct.task(plan.settings), plan.instruct.model)
