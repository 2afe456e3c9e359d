"""A second update rule, with one kind of state: SGD with momentum."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Momentum:
    beta: float

    state = ("velocity",)

    def apply(self, update, weight, grad, velocity):
        weight.sub_(velocity.mul_(self.beta).add_(grad, alpha=update.scale), alpha=update.lr)
