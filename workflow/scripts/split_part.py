from fugaku_llm.pipeline.job import job

from fugaku_llm.corpus.split import split_part

with job() as (plan, (digest, part)):
    split_part(plan.corpus, digest, int(part))
