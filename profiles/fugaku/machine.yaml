# Fugaku's nodes and queues, from RIKEN's user guide 1.52 and its pre/post guide.
# `pjacl --rg NAME` shows today's limits. For another PJM site, copy this file and name the copy in
# `site.machine`.
format_version: 1
name: Fugaku

nodes:
  compute:
    architecture: aarch64
    cores: 48
    memory_gib: 23.2                  # of 32: what the guide says a job can rely on, MPI included
    peak_gflops: {fp32: 6758.4, fp16: 13516.8}
    memory_gb_per_second: 1024
    network: tofu
  mem1: {architecture: x86_64, cores: 224, memory_gib: 5001}
  mem2: {architecture: x86_64, cores: 56, memory_gib: 1500}

# A job goes to the first queue that it fits.
queues:
  - {name: small, max_nodes: 384, hours: 72, unit: [2, 3, 2], torus: "torus:strict"}
  - {name: large, min_nodes: 385, max_nodes: 12288, hours: 24, unit: [2, 3, 8],
     torus: "torus:strict", scattered: false}
  # Unconfirmed: public scripts name `huge`, and the guide does not. Jobs of this size run by
  # arrangement, so give your resource group and its limit as `site.queue` and `site.hours`.
  - {name: huge, min_nodes: 12289, max_nodes: 82944, hours: 24, unit: [2, 3, 8],
     torus: "torus:strict-io", scattered: false}
  - {name: mem1, scheduler: slurm, node: mem1, hours: 3}
  - {name: mem2, scheduler: slurm, node: mem2, hours: 24}
  # Uncharged, and last in line.
  - {name: spot-small, max_nodes: 384, hours: 4, unit: [2, 3, 2], torus: "torus:strict",
     automatic: false}
  - {name: spot-large, min_nodes: 385, max_nodes: 12288, hours: 4, unit: [2, 3, 8],
     torus: "torus:strict", scattered: false, automatic: false}

longest_sides: [48, 69, 48]           # unconfirmed: the whole machine. See `pjstat --rsc --shape`
required: [group, volumes]
# The default eco_state switches off one of each core's two floating-point pipes, and under the
# default retention_state a core that has waited for a message takes 3 ms to wake.
limits: {freq: 2200, eco_state: 0, retention_state: 0, proc-openfd: 65536}
local_disk: 30Gi
# NUMA nodes 0 to 3 belong to the assistant cores.
rank_prefix: [numactl, -m, 4-7, -N, 4-7]

# Sections 3.4.5, 3.4.7 and 8.6 of the guide. The first three keep storage nodes from going down.
rules:
  nodes_per_file: 7000
  processes_per_file: 28000
  writers_per_folder: 1000
  entries_per_folder: 100000
  open_files_per_node: 1024
  stripes: 24
  quota_gib: 5120                     # of a whole group, unless it applies for more
  quota_files: 1500000

groups:
  # Every new account has it. It is free, and works from the home folder (section 5.20).
  trial:
    queues: [spot-small, spot-large]
    required: [group]
    pjsub_options: [--no-check-directory]
    rules: {quota_gib: 20, quota_files: 200000}
