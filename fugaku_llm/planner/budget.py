"""Which model, token count and layout give the lowest loss for so many node-hours."""

import math
from bisect import bisect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from fugaku_llm.cluster.machine import Machine
from fugaku_llm.config.merging import merge
from fugaku_llm.config.run import Settings
from fugaku_llm.errors import UserError
from fugaku_llm.planner.estimate import Estimate
from fugaku_llm.planner.hardware import Hardware
from fugaku_llm.planner.scaling import PUBLISHED, Fit, weights_in_products
from fugaku_llm.planner.search import rank_layouts
from fugaku_llm.planner.workload import Workload

_MOST_DAYS = 7
_WIDTH_PER_LAYER = 64
_CANDIDATES = 7
_FAR_BEYOND = 10

Overrides = dict[str, Any]


def _shapes() -> Iterator[dict[str, int]]:
    """Widths a quarter apart or less, each with an even number of heads."""
    for hidden in sorted({unit << power for unit in (32, 40, 48, 56) for power in range(1, 10)}):
        size = next(
            size for size in (128, 64, 32, 16, 8) if hidden % (2 * size) == 0 and hidden >= 4 * size
        )
        layers = min(hidden / _WIDTH_PER_LAYER, math.sqrt(hidden) / 2)
        yield {"layers": max(2, round(layers)), "hidden": hidden, "heads": hidden // size}


def _batch(flop: float, context: int) -> int:
    """In samples: DeepSeek LLM's (2024) fit of the best batch, as a power of two."""
    return 2 ** max(0, round(math.log2(0.292 * flop**0.3271 / context)))


@dataclass(frozen=True)
class Choice:
    overrides: Overrides
    estimate: Estimate
    loss: float


@dataclass(frozen=True)
class Budget:
    node_hours: float
    load: Callable[[Overrides], Settings]
    """The user's config under these keys, so that a recipe follows each model."""
    work: Workload
    machine: Machine | None
    hardware: Hardware
    fit: Fit | None

    def nodes(self, asked: int | None) -> int:
        """By default the config's, or the power of two that spends the hours within a week."""
        if asked or self.hardware.alone:
            return asked or 1
        needed = 2 ** max(0, math.ceil(math.log2(self.node_hours / 24 / _MOST_DAYS)))
        return max(self.hardware.nodes(self.work), needed)

    def _loss(self, model: Any, tokens: float) -> float:
        if self.fit:
            return float(self.fit.law.loss(weights_in_products(model), tokens))
        return float(PUBLISHED.loss(model.parameters, tokens))

    def _workload(self, overrides: Overrides) -> tuple[Settings, Workload]:
        settings = self.load(overrides)
        work, size = Workload.of(settings), self.work.architecture.vocab_size
        model = work.architecture.model_copy(update={"vocab_size": size})
        return settings, self.hardware.running(replace(work, architecture=model))

    def choices(self, nodes: int) -> list[Choice]:
        """The best first."""
        cores = self.hardware.cores
        flop = self.node_hours * 3600 * cores * self.hardware.core.flops / 2
        batch = max(self.work.train.global_batch, _batch(flop, self.work.architecture.context))
        # On a cluster, ranks of one thread would each hold the model in a sliver of a node.
        threads = (
            cores if self.machine and self.work.train.threads == 1 else self.work.train.threads
        )
        unset = dict.fromkeys(("kv_heads", "head_size", "mlp"))
        common = {
            "recipe": self.load({}).recipe,
            "train": {
                "global_batch": batch,
                "micro_batch": None,
                "threads": threads,
                "min_lr": None,
            },
            "parallel": {
                "tensor": 1,
                "pipeline": 1,
                "data": 1,
                "recompute": False,
                "chunks": None,
                "shape": None,
            },
        }
        sizes = [merge(common, {"model": unset | shape}) for shape in _shapes()]
        models = [self._workload(size)[1].architecture for size in sizes]
        rough = [self._loss(model, flop / model.flop_per_token) for model in models]
        found: dict[int, Choice | None] = {}
        best = rough.index(min(rough))
        # The planner's step times move the optimum, so follow it until it has neighbours.
        while todo := [n for n in _around(best, len(sizes)) if n not in found]:
            found |= {n: self._spend(sizes[n], nodes) for n in todo}
            losses = {n: choice.loss for n, choice in found.items() if choice}
            best = min(losses, key=losses.__getitem__, default=min(found))
        if not (choices := sorted(filter(None, found.values()), key=lambda choice: choice.loss)):
            raise UserError(
                f"--budget: in {self.node_hours:g} node-hours on {nodes:,} node(s), no model both "
                "fits in memory and takes a step. Raise the budget, or change --nodes."
            )
        return choices

    def _spend(self, size: Overrides, nodes: int) -> Choice | None:
        settings, work = self._workload(size)
        filling, smaller = rank_layouts(work, self.hardware, nodes)
        layouts = [Estimate.of(settings, w, self.machine, self.hardware) for w in filling + smaller]
        if not (usable := [each for each in layouts if not each.misfits]):
            return None
        best = min(usable, key=lambda each: each.nodes * each.step.total)
        seconds = self.node_hours * 3600 / best.nodes
        steps = bisect(range(1, 1 << 40), seconds, key=best.seconds_for)
        layout = {"tensor", "pipeline", "data", "zero", "recompute", "schedule", "chunks"}
        keys = {"train": {"steps": steps, "micro_batch": best.work.micro_batch}}
        overrides = merge(
            size, keys | {"parallel": best.work.parallel.model_dump(mode="json", include=layout)}
        )
        if steps < 1:
            return None
        estimate = Estimate.of(*self._workload(overrides), self.machine, self.hardware)
        return Choice(overrides, estimate, self._loss(work.architecture, estimate.tokens))

    def figures(self, choices: list[Choice], origin: str) -> dict[str, Any]:
        """`origin` is where the fit was read from."""
        best, fit = choices[0], self.fit
        model, tokens, interval = best.estimate.work.architecture, best.estimate.tokens, None
        notes = [f"To read no text more than four times, the sources need {tokens // 4:,} tokens."]
        if (
            self.work.train.lr == best.estimate.work.train.lr
            and model.hidden != self.work.architecture.hidden
        ):
            notes.append(
                "train.lr does not follow the width here: retune it, or leave it to "
                "`recipe: modern`."
            )
        if fit:
            size = weights_in_products(model)
            interval = fit.band(size, tokens).tolist()
            if (
                beyond := size * tokens / (fit.largest.parameters * fit.largest.tokens)
            ) > _FAR_BEYOND:
                notes.append(
                    f"This is {beyond:,.0f} times the compute of the fit's largest run. "
                    "Sweep larger runs before you trust it."
                )
            if fit.vocab_size != model.vocab_size:
                notes.append(f"The fit had {fit.vocab_size:,} pieces, and holds only for them.")
        else:
            notes.append(
                "The constants are for another corpus, tokenizer and recipe, so the losses only "
                "rank the models. A sweep over sizes and lengths fits your own."
            )
        return {
            "node_hours": self.node_hours,
            "law": "fitted" if fit else "published",
            "law_source": f"your own fit, {origin}"
            if fit
            else "published constants: Chinchilla's, as refitted by Besiroglu et al. (2024)",
            "constants": (fit.law if fit else PUBLISHED)._asdict(),
            "loss": best.loss,
            "loss_interval": interval,
            "config": best.overrides,
            "notes": notes,
            "models": [
                {
                    "parameters": each.estimate.work.architecture.parameters,
                    **{key: each.overrides["model"][key] for key in ("layers", "hidden")},
                    "tokens": each.estimate.tokens,
                    "nodes": each.estimate.nodes,
                    "loss": each.loss,
                }
                for each in choices[:_CANDIDATES]
            ],
        }


def _around(number: int, count: int) -> range:
    return range(max(0, number - 2), min(count, number + 3))
