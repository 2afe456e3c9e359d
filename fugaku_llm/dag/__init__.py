"""Glue between the config, the store and Snakemake. Importing it loads no torch."""
