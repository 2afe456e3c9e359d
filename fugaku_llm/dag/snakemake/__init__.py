"""The only package that imports Snakemake or touches its `workflow` object."""
