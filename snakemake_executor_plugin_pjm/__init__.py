"""A Snakemake executor for PJM."""
