from tests.cluster.site import pjm
from tests.collectives.conftest import utofu, utofu_library

__all__ = ["pjm", "utofu", "utofu_library"]
