"""What the rules ask of one plan, or of all the plans of a sweep together.

One plan's rules name their files outright. A sweep's take the wildcard `folder`.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from fugaku_llm.corpus.jobs import JobGraph
from fugaku_llm.dag.node import Node, target_files
from fugaku_llm.dag.plan import Plan
from fugaku_llm.dag.sweep import ending_of, has_diverged
from fugaku_llm.dag.targets import BEFORE_TRAINING
from fugaku_llm.train.learning_rate import LearningRateSchedule

Inputs = Callable[[Any], list[Path]]


class Graph:
    def __init__(self, plans: Sequence[Plan], *, swept: bool, main: bool = True) -> None:
        """A queued job's own Snakemake is not the `main` one, and must wait for no other run."""
        self.plans, self.swept, self._main = plans, swept, main
        self._nodes = [plan.nodes() for plan in plans]
        self._by_rule: dict[str, dict[str, Node]] = defaultdict(dict)
        self._plan_of: dict[str, Plan] = {}
        for plan, nodes in zip(plans, self._nodes, strict=True):
            # The corpus has a graph of its own, of which only this job needs a name here.
            for node in [*nodes, Node("hold_out", plan.corpus.heldout.artifact)]:
                self._by_rule[node.rule].setdefault(node.artifact.path.name, node)
                self._plan_of.setdefault(node.artifact.path.name, plan)
        self._corpora = list({tuple(p.corpus.outputs): p.corpus for p in plans}.values())
        self._corpus_jobs = [JobGraph(corpus) for corpus in self._corpora]
        runs = (node for nodes in self._nodes for node in nodes if node.run)
        # Fixed now: Snakemake must not lose sight of a job while it runs.
        self._unsettled = {n.artifact for n in runs if not (n.artifact.finished or has_diverged(n))}

    def has(self, rule: str) -> bool:
        """A rule that is absent has nothing to do under this config."""
        return bool(self._by_rule.get(rule))

    def plans_of(self, rule: str) -> dict[str, Plan]:
        """By the folder that each of its jobs writes."""
        return {folder: self._plan_of[folder] for folder in self._by_rule.get(rule, ())}

    def _node(self, rule: str, wildcards: Any = None) -> Node:
        nodes = self._by_rule[rule]
        return nodes[wildcards.folder] if self.swept else next(iter(nodes.values()))

    def outputs(self, rule: str) -> list[str]:
        if not self.swept:
            return list(map(str, self._node(rule).outputs))
        node = next(iter(self._by_rule[rule].values()))
        file = ending_of(node.artifact) if node.run else node.artifact.manifest
        return [f"store/{{folder,{'|'.join(self._by_rule[rule])}}}/{file.name}"]

    def log(self, rule: str) -> str:
        folder = "{folder}" if self.swept else self._node(rule).artifact.path.name
        return f"store/logs/{folder}.log"

    def needs(self, rule: str) -> Inputs | list[Path]:
        if not self.swept:
            return self._node(rule).awaited()
        return lambda wildcards: self._awaited(self._node(rule, wildcards))

    def _awaited(self, node: Node) -> list[Path]:
        shorter = self._shorter_run(node) if self._main and node.rule == "pretrain" else None
        return [*node.awaited(), *([ending_of(shorter.train.artifact)] if shorter else [])]

    def _shorter_run(self, node: Node) -> Plan | None:
        """The run of the same trunk that this one waits for, to reuse its stable steps."""
        own = self._plan_of[node.artifact.path.name]
        context = own.settings.model.context
        if not (own.train.trunk and context):
            return None

        def order(plan: Plan) -> tuple[int, str]:
            stable = LearningRateSchedule.of(plan.settings.train, context).stable_steps
            return stable or 0, plan.train.artifact.digest

        kin = [
            plan
            for plan in self.plans
            if plan.train.trunk == own.train.trunk and plan.train.artifact in self._unsettled
            if order(plan)[0] and order(plan) < order(own)
        ]
        # Of several that branch at one step, all wait for the first.
        return min(kin, key=lambda plan: (-order(plan)[0], order(plan)[1]), default=None)

    def needs_by_digest(self, rule: str) -> Inputs:
        nodes = {node.artifact.digest: node for node in self._by_rule.get(rule, {}).values()}
        return lambda wildcards: nodes[wildcards.digest].awaited()

    def cores(self, rule: str) -> Callable[[Any], int] | int:
        def of(wildcards: Any = None) -> int:
            run = self._node(rule, wildcards).run
            assert run
            return run.settings.parallel.ranks * run.settings.train.threads

        return of if self.swept else of()

    def corpus_inputs(self, output: str) -> list[Path]:
        return next(jobs.inputs(output) for jobs in self._corpus_jobs if jobs.writes(output))

    def heldout_for(self, digest: str) -> Path:
        corpora = (c for c in self._corpora if digest in (s.artifact.digest for s in c.sources))
        return next(corpora).heldout.artifact.manifest

    def summaries(self) -> Iterator[tuple[list[Path], list[Path]]]:
        """For each distinct corpus, the records of its parts and its manifests."""
        for corpus, jobs in zip(self._corpora, self._corpus_jobs, strict=True):
            if corpus.sources:
                yield jobs.part_records, corpus.outputs

    def targets(self, target: str, wait_for: Callable[[str, str], Any]) -> list[Any]:
        """A target's inputs. `wait_for(rule, folder)` raises until that checkpoint has run."""
        if not self.swept or target in BEFORE_TRAINING:
            return [file for nodes in self._nodes for file in _files_of(nodes, target)]

        def of_run(nodes: list[Node]) -> Inputs:
            def files(wildcards: Any) -> list[Path]:
                for node in (node for node in nodes if node.run):
                    if node.artifact in self._unsettled:
                        wait_for(node.rule, node.artifact.path.name)
                    if has_diverged(node):
                        return []
                return _files_of(nodes, target)

            return files

        # A function for each run, so that none waits for another's verdict.
        return list(map(of_run, self._nodes))

    def reopen_runs(self) -> None:
        """Mending may have taken back a run that a sweep had marked as ended."""
        for artifact in self._unsettled:
            ending_of(artifact).unlink(missing_ok=True)


def _files_of(nodes: list[Node], target: str) -> list[Path]:
    files = target_files(nodes)
    if target == "gguf":
        return files["export"] + [n.artifact.manifest for n in nodes if n.rule == "write_gguf"]
    return [file for each in files.values() for file in each] if target == "all" else files[target]
