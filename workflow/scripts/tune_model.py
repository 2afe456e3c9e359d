from fugaku_llm.dag.job import job
from fugaku_llm.dag.training_job import train

# Local ranks import this file again.
if __name__ == "__main__":
    with job() as (plan, _):
        assert plan.instruct
        train(plan, plan.instruct.task(plan.settings))
