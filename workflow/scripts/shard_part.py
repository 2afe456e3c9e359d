"""Encode one part of a source, or validate supplied shards."""

from fugaku_llm.dag.job import job
from fugaku_llm.dag.token_jobs import shard_part

with job() as (plan, (digest, part)):
    shard_part(plan, digest, int(part))
