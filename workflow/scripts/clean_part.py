from fugaku_llm.corpus.clean import clean_part
from fugaku_llm.dag.job import job

with job() as (plan, (digest, part)):
    clean_part(plan.corpus, digest, int(part))
