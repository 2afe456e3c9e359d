from fugaku_llm.pipeline.job import job

with job() as (plan, _):
    assert plan.instruct
    plan.instruct.prepare(plan.settings, plan.train)
