from fugaku_llm.dag.job import job

with job() as (plan, _):
    assert plan.instruct
    plan.instruct.prepare(plan.settings, plan.train)
