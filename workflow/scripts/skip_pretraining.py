from fugaku_llm.dag.job import job
from fugaku_llm.train.run import skip_training

with job() as (plan, _):
    skip_training(plan.pretraining)
