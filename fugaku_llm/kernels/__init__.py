"""The Transformer's operators, on our C library or on plain PyTorch."""

from fugaku_llm.kernels.dropout import Dropout
from fugaku_llm.kernels.plain import Kernels
from fugaku_llm.kernels.select import measure_peak, select_kernels

__all__ = ["Dropout", "Kernels", "measure_peak", "select_kernels"]
