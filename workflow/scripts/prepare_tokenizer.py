"""Train the run's tokenizer, or take in a supplied one."""

from fugaku_llm.dag.job import job
from fugaku_llm.dag.token_jobs import prepare_tokenizer

with job() as (plan, _):
    prepare_tokenizer(plan)
