from fugaku_llm.pipeline.cards import write_cards
from fugaku_llm.pipeline.job import job

with job() as (plan, (digest,)):
    write_cards(plan, digest)
