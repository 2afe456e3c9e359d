from tests.cluster.driving import local_losses
from tests.cluster.site import pjm, slurm

__all__ = ["local_losses", "pjm", "slurm"]
