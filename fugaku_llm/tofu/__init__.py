"""Collectives for a torus network, and the rank map that goes with them.

Only `backend`, `process_group`, `executor`, `native_mpi` and `transports` import torch.
"""
