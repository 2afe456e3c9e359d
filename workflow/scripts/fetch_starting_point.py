from fugaku_llm.dag.job import job
from fugaku_llm.train.starting_point import fetch_starting_point

with job() as (plan, _):
    assert plan.train.start
    fetch_starting_point(plan.train.start, plan.settings)
