# What bare `snakemake` means on one machine. `--workflow-profile NAME` replaces this file.
cores: all
rerun-incomplete: true
# A stage's folder is named by its settings and inputs, so only a missing output needs a rerun.
rerun-triggers: [mtime]
quiet: [rules, host]
# The targets only refresh links, which is not worth a second Snakemake process.
force-use-threads: true

# Says in plain words what Snakemake would stumble over before the workflow is loaded.
__use_yte__: true
__definitions__: ['from fugaku_llm.preflight import check; check()']
