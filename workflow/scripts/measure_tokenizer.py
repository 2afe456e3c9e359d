"""Measure characters per token on each source."""

from fugaku_llm.dag.job import job
from fugaku_llm.dag.token_jobs import measure_tokenizer

with job() as (plan, _):
    measure_tokenizer(plan)
