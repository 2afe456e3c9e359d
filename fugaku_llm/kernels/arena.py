"""Memory for the kernels' results, reused from step to step.

The C allocator returns large tensors to the system, and each step then pays a page fault for
every 4 KiB that it touches again. The arena keeps its pages, and asks for huge ones.
"""

import math
import mmap
import threading
import weakref
from bisect import bisect
from collections import deque
from contextlib import suppress

import torch
from torch import Tensor

_ALIGNMENT = 256
_SMALLEST = 64 << 10
_REGION = 1 << 30


class _Loan(weakref.ref):
    """Watches the memory under a tensor. `weakref.finalize` would take three times as long."""

    __slots__ = ("span",)
    span: tuple[int, int, int]


class Arena:
    """First fit, so pages are touched from the start of a region and only as far as needed."""

    def __init__(self) -> None:
        self._regions: list[memoryview] = []
        self._gaps: list[tuple[int, int, int]] = []
        """Free spans as (region, begin, end), in order."""
        self._returned: deque[_Loan] = deque()
        """Tensors die at any time and on any thread, so their spans wait here."""
        self._loans: dict[int, _Loan] = {}
        self._lock = threading.Lock()

    def empty(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        """An uninitialised tensor, whose memory returns here when its last view dies."""
        count = math.prod(shape)
        size = count * dtype.itemsize
        if size < _SMALLEST:
            return torch.empty(shape, dtype=dtype)
        with self._lock:
            span = region, begin, end = self._take(-(-size // _ALIGNMENT) * _ALIGNMENT)
        memory = self._regions[region][begin:end]
        loan = _Loan(memory, self._returned.append)
        loan.span, self._loans[id(loan)] = span, loan
        # Not `view`: autograd forbids changing a view that a custom function returned.
        return torch.frombuffer(memory, dtype=dtype, count=count).resize_(shape)

    def _take(self, size: int) -> tuple[int, int, int]:
        while self._returned:
            self._release(*self._loans.pop(id(self._returned.popleft())).span)
        for index, (region, begin, end) in enumerate(self._gaps):
            if end - begin >= size:
                rest = [(region, begin + size, end)] if end - begin > size else []
                self._gaps[index : index + 1] = rest
                return region, begin, begin + size
        pages = mmap.mmap(-1, max(size, _REGION), flags=mmap.MAP_PRIVATE)
        with suppress(AttributeError, OSError):
            pages.madvise(mmap.MADV_HUGEPAGE)
        self._gaps.append((len(self._regions), 0, len(pages)))
        self._regions.append(memoryview(pages))
        return self._take(size)

    def _release(self, region: int, begin: int, end: int) -> None:
        gaps = self._gaps
        index = bisect(gaps, (region, begin, end))
        if index < len(gaps) and gaps[index][:2] == (region, end):
            end = gaps.pop(index)[2]
        if index and gaps[index - 1][::2] == (region, begin):
            index -= 1
            begin = gaps.pop(index)[1]
        gaps.insert(index, (region, begin, end))
