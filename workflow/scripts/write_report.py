from fugaku_llm.dag.job import job
from fugaku_llm.report.page import write_report

with job() as (plan, _):
    write_report(plan)
