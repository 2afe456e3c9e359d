"""Check all shards and record the mixture."""

from fugaku_llm.dag.job import job
from fugaku_llm.dag.token_jobs import mix_sources

with job() as (plan, _):
    mix_sources(plan)
