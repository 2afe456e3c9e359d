from fugaku_llm.corpus.split import split_part
from fugaku_llm.dag.job import job

with job() as (plan, (digest, part)):
    split_part(plan.corpus, digest, int(part))
