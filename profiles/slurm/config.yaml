# `snakemake --workflow-profile slurm`. places.yaml says where each rule runs, machine.yaml lists
# the partitions, and the config's `site` section holds what is your own.
executor: slurm
# `profile` tells the workflow which folder's tables to read. The rest is for rules of your own.
default-resources: {profile: slurm, mem_mb: 1000, disk_mb: 0}
jobs: 200
retries: 2
# Training sends itself back to the queue ahead of its time limit, and Slurm does after a node fault.
slurm-requeue: true
# By this name, a restarted driver finds the jobs of the one before.
slurm-jobname-prefix: fugaku-llm
slurm-pass-command-as-script: true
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
__definitions__: ['from fugaku_llm.preflight import check; check("slurm")']
