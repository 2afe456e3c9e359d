"""Train the run's tokenizer, or take in a supplied one."""

from fugaku_llm.pipeline.job import job
from fugaku_llm.pipeline.token_jobs import prepare_tokenizer

with job() as (plan, _):
    prepare_tokenizer(plan)
