"""The commands of PJM and Slurm, and what their answers mean."""
