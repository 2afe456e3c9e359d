from fugaku_llm.corpus.dedup.search import find_duplicates
from fugaku_llm.dag.job import job

with job() as (plan, (digest, bucket)):
    find_duplicates(plan.corpus, digest, int(bucket))
