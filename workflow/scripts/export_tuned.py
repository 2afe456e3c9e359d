from fugaku_llm.dag.job import job
from fugaku_llm.train.export import export_tuned

with job() as (plan, _):
    assert plan.instruct
    export_tuned(plan.instruct.run, plan.instruct.model)
