from fugaku_llm.pipeline.job import job

from fugaku_llm.corpus.clean import clean_part

with job() as (plan, (digest, part)):
    clean_part(plan.corpus, digest, int(part))
