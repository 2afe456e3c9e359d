"""What the operators do with a parameter: pack it, and give it its gradient."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from fugaku_llm.kernels.library import Library, Packed
from fugaku_llm.kernels.plain import Errands


class WeightCache:
    def __init__(self, library: Library, keep_packed: bool, accumulate_in_place: bool) -> None:
        self.library = library
        self._keep_packed, self._in_place = keep_packed, accumulate_in_place
        self._packed = WeakTensorKeyDictionary()
        self.errands: Errands | None = None
        self.listener: Callable[[Tensor], None] | None = None

    def operand(
        self, weight: Tensor, *, transposed: bool, rows: int | None = None
    ) -> Tensor | Packed:
        """weight[:rows] or its transpose, as the right-hand side of a product."""
        matrix = weight if rows is None else weight[:rows]
        matrix = matrix.T if transposed else matrix
        if not (self._keep_packed and weight.is_leaf):
            return matrix
        stamp = weight.data_ptr(), weight._version, matrix.shape
        copies = self._packed.setdefault(weight, {})
        if transposed not in copies or copies[transposed][0] != stamp:
            copies[transposed] = stamp, self.library.pack(matrix)
        return copies[transposed][1]

    def forget_packed(self) -> None:
        self._packed.clear()

    def accumulator(self, parameter: Tensor) -> Tensor | None:
        """The gradient so far, if kernels may add to it directly."""
        return parameter.grad if self._writes_to(parameter) else None

    def zeroed_accumulator(self, parameter: Tensor) -> Tensor:
        total = self.accumulator(parameter)
        return self.library.empty(*parameter.shape).zero_() if total is None else total

    def deliver(self, parameter: Tensor, total: Tensor) -> Tensor | None:
        """What backward should return, given a gradient that includes the accumulator's."""
        if not self._writes_to(parameter):
            return total
        parameter.grad = total
        if self.listener:
            self.listener(parameter)
        return None

    def postpone(self, weight: Tensor, deliver: Callable[[], object]) -> bool:
        """Says whether it did. Only a gradient that autograd does not carry can come late."""
        if self.errands is None or not self._writes_to(weight):
            return False
        self.errands.append(deliver)
        return True

    def _writes_to(self, parameter: Tensor) -> bool:
        return (
            self._in_place and isinstance(parameter, torch.nn.Parameter) and parameter.requires_grad
        )
