"""What an optimizer asks of an update rule."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Protocol

if TYPE_CHECKING:
    from torch import Tensor

    from fugaku_llm.kernels.plain import Kernels
    from fugaku_llm.model.matrix import Matrix


class Update(NamedTuple):
    kernels: "Kernels"
    lr: float
    number: int
    """Counted from 1, without the steps that were skipped."""
    scale: float
    """Multiplies the gradient, so that averaging and clipping need no pass of their own."""


class UpdateRule(Protocol):
    """Hashable: parameters whose rules are equal share their buffers."""

    state: ClassVar[tuple[str, ...]]
    """Its values for each weight, by their names in checkpoints. They start at zero."""

    def apply(self, update: Update, weight: "Tensor", grad: "Tensor", *state: "Tensor") -> None:
        """In place, on flat fp32 runs of values, which ZeRO may have cut anywhere."""


class WholeMatrixRule(ABC):
    """An `UpdateRule` that turns the gradient into a direction before `apply` gets it."""

    @abstractmethod
    def prepare(self, update: Update, grad: "Tensor", *state: "Tensor") -> None:
        """In place, on flat runs of values."""

    @abstractmethod
    def transform(self, kernels: "Kernels", matrix: "Matrix", whole: "Tensor") -> None:
        """In place, on what `prepare` left of one whole matrix. One rank does it."""

    @abstractmethod
    def cost(self, matrix: "Matrix") -> float:
        """Of `transform`, in any unit."""
