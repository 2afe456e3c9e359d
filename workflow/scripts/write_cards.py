from fugaku_llm.dag.job import job
from fugaku_llm.report.cards import write_cards

with job() as (plan, (digest,)):
    write_cards(plan, digest)
