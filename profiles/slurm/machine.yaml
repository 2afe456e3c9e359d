# An ordinary cluster, with modest guesses. Correct them with `site.cores` and `site.memory_gib`,
# or copy this file, list your partitions, and name the copy in `site.machine`.
format_version: 1
name: the Slurm cluster

nodes:
  compute: {cores: 32, memory_gib: 120}

# A job goes to the first queue that it fits. One without a name is Slurm's default partition.
queues:
  - {scheduler: slurm, max_nodes: 100000, hours: 24}
