from fugaku_llm.dag.job import job
from fugaku_llm.dag.results import refresh_results
from fugaku_llm.train.run import run_training

# Local ranks import this file again.
if __name__ == "__main__":
    with job() as (plan, _):
        assert plan.instruct
        plan.instruct.folder.path.mkdir(exist_ok=True)
        refresh_results(plan)
        run_training(plan.instruct.task(plan.settings))
