"""The Transformer's operators, on our C library or on plain PyTorch.

The names load on first use, so that `native` and `build` can be imported without torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fugaku_llm.kernels.dropout import Dropout
    from fugaku_llm.kernels.plain import Kernels
    from fugaku_llm.kernels.select import measure_peak, select_kernels

__all__ = ["Dropout", "Kernels", "measure_peak", "select_kernels"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(name)
    module = {"Dropout": "dropout", "Kernels": "plain"}.get(name, "select")
    return getattr(import_module(f"{__name__}.{module}"), name)
