# `snakemake --workflow-profile fugaku`. places.yaml says where each rule runs, machine.yaml lists
# the queues, and the config's `site` section holds what is your own.
executor: pjm
# `profile` tells the workflow which folder's tables to read. The rest is for rules of your own.
default-resources: {profile: fugaku, mem_mb: 1000, disk_mb: 0}
# These count rules' jobs, of which up to 48 share one PJM job. They all write in the same few
# folders, which at most 1,000 processes may do at a time.
jobs: 960
max-jobs-per-timespan: 9600/1s
local-cores: 4
# New files can stay invisible to other nodes for a minute.
latency-wait: 120
# Thousands of data jobs are ready at once, and the queue decides their order anyway.
scheduler: greedy

# As in profiles/default, which this file replaces.
rerun-incomplete: true
rerun-triggers: [mtime]
quiet: [rules, host]
force-use-threads: true

# Says in plain words what Snakemake would stumble over before the workflow is loaded.
__use_yte__: true
__definitions__: ['from fugaku_llm.preflight import check; check()']
