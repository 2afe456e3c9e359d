from tests.cluster.site import pjm

__all__ = ["pjm"]
