"""Collectives for a torus network, and the rank map that goes with them.

Only `backend`, `process_group`, `executor`, `mpi_collectives` and `transports` import torch.
"""
