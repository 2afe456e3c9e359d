"""Each job's place, where a rule serves several plans. One plan alone is placed as it is."""

from collections.abc import Callable
from functools import partial
from typing import Any

from fugaku_llm.dag.graph import Graph
from fugaku_llm.dag.placement import Placement


class SweepPlacement:
    def __init__(self, profile: str, graph: Graph, *, main: bool) -> None:
        self._graph = graph
        self._of = {plan.settings.name: Placement(profile, plan, main=main) for plan in graph.plans}
        first = next(iter(self._of.values()))
        # The runs of a sweep share their site.
        self.machine, self.places, self.is_dispatched = (
            first.machine,
            first.places,
            first.is_dispatched,
        )
        self.warn_of_missing_settings, self._first = first.warn_of_missing_settings, first

    def _by_folder(self, rule: str) -> dict[str, Placement]:
        plans = self._graph.plans_of(rule) if self._graph.swept else {}
        return {folder: self._of[plan.settings.name] for folder, plan in plans.items()}

    def resources(
        self, rule: str, threads: int, output_of: Callable[[Any], str]
    ) -> tuple[dict[str, Any], Any]:
        """In a sweep, functions of the wildcards."""
        if not (placements := self._by_folder(rule)):
            return self._first.resources(rule, threads, output_of)
        found = {
            name: each.resources(rule, threads, output_of) for name, each in placements.items()
        }

        def of_job(wildcards: Any) -> tuple[dict[str, Any], int]:
            return found[output_of(wildcards).split("/")[1]]

        def resource(key: str, wildcards: Any) -> Any:
            value = of_job(wildcards)[0].get(key)
            return value(wildcards) if callable(value) else value

        def by_job(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
            return lambda wildcards: function(wildcards)  # Snakemake reads its parameters' names.

        keys = dict.fromkeys(key for resources, _ in found.values() for key in resources)
        return {key: by_job(partial(resource, key)) for key in keys}, lambda w: of_job(w)[1]

    def prelude(self, rule: str) -> str:
        """Shell lines that come before a rule's command, in the form of Snakemake's `shell`."""

        def literal(placement: Placement) -> str:
            return placement.prelude(rule).replace("{", "{{").replace("}", "}}")

        place = self.places.get(rule)
        if not (place and place.place == "training" and (placements := self._by_folder(rule))):
            return literal(self._first)
        cases = [
            f"{name})\n{lines};;" for name, each in placements.items() if (lines := literal(each))
        ]
        return "\n".join(["case {wildcards.folder} in", *cases, "esac\n"]) if cases else ""
