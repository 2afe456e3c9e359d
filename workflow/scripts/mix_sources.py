"""Check all shards and record the mixture."""

from fugaku_llm.pipeline.job import job
from fugaku_llm.pipeline.token_jobs import mix_sources

with job() as (plan, _):
    mix_sources(plan)
