from tests.cluster.site import pjm, slurm

__all__ = ["pjm", "slurm"]
