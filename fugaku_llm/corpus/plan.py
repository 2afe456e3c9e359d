"""Names every corpus artifact by a hash of just what decides it. Offline, and quick."""

from collections import Counter
from dataclasses import dataclass, field
from math import ceil

from fugaku_llm.config.run import Settings
from fugaku_llm.config.sources import SourceSettings
from fugaku_llm.config.stages import BUILT_IN_STAGES, CorpusSettings
from fugaku_llm.corpus.corrections import resolve_corrected, wrong_steps
from fugaku_llm.corpus.records import SPLITS, CleanSource, CorpusPlan, HeldOut, Pass, Search, Step
from fugaku_llm.corpus.sources import ResolvedSource, resolve_validation
from fugaku_llm.corpus.sources.files import paths_of
from fugaku_llm.corpus.stages.bind import BoundStage, bind_stages
from fugaku_llm.errors import UserError
from fugaku_llm.store import Artifact, digest_of
from fugaku_llm.store.corrections import Corrections

__all__ = ["SPLITS", "CleanSource", "CorpusPlan", "plan_corpus"]

# Raising an entry reruns it for everyone. `corrections.py` tells whom a fault has touched.
_VERSIONS = dict.fromkeys(["read", *BUILT_IN_STAGES, "stage", "heldout"], 1)
# Of the files that the steps hand to one another.
_LAYOUT = 1
_PARTS_OF_UNKNOWN_SIZE = 8
_PARTS_PER_BUCKET = 8


@dataclass
class _Chain:
    """A source's steps, while they are being planned."""

    settings: SourceSettings
    resolved: ResolvedSource
    parts: int
    steps: list[Step] = field(default_factory=list)
    survivors: str = ""
    """Identifies the documents that are left after the steps so far."""
    rows: str = ""
    """The same, had no search dropped any since the rows were numbered."""
    round: int = 0
    """Of the source's latest search. A search needs only those of earlier rounds."""


@dataclass(frozen=True)
class _Member:
    source: int
    step: int
    survivors: str
    round: int


def plan_corpus(settings: Settings, corrections: Corrections | None = None) -> CorpusPlan:
    corrections = corrections or Corrections()
    sources = []
    for source in settings.sources:
        if source.type != "shards":
            resolved = resolve_corrected(source, corrections)
            reading = BoundStage("read", {}, digest_of(resolved.identity))
            sources.append((source, resolved, [reading, *bind_stages(source, settings)]))
    corrected: set[str] = set()
    while (
        wrong := wrong_steps(plan := _plan(settings, sources, corrected), corrections) - corrected
    ):
        corrected |= wrong
    _refuse_training_on_validation(plan)
    return plan


def _refuse_training_on_validation(plan: CorpusPlan) -> None:
    held = {p: s.name for s in plan.sources if s.validation for p in paths_of(s.validation)}
    for source in plan.sources:
        if held and source.settings.type == "files":
            for path in sorted(held.keys() & paths_of(source.resolved)):
                raise UserError(
                    f"Source '{source.name}' would train on {path}, which is in the `valid` of "
                    f"'{held[path]}'. Narrow its `path`, or move the file."
                )


def _plan(
    settings: Settings,
    bound: list[tuple[SourceSettings, ResolvedSource, list[BoundStage]]],
    corrected: set[str],
) -> CorpusPlan:
    chains: list[_Chain] = []
    pools: dict[str, list[_Member]] = {}
    for source, resolved, stages in bound:
        chain = _Chain(source, resolved, count_parts(resolved.size_bytes, settings.corpus))
        _plan_steps(chain, len(chains), stages, pools, corrected)
        chains.append(chain)

    share, most_bytes = settings.corpus.heldout_share, settings.corpus.heldout_bytes
    survivors = [chain.survivors for chain in chains]
    by_original = settings.corpus.heldout_by == "original"
    rule = [share, most_bytes, _VERSIONS["heldout"], *(["original"] if by_original else [])]
    validations = [resolve_validation(c.settings) if c.settings.valid else None for c in chains]
    options = settings.corpus.identity(only=("heldout_apart", "heldout_passages")) if share else {}
    options |= {f"valid {n}": True for n, each in enumerate(validations) if each}
    content = digest_of([survivors, *rule, *([options] if options else [])])
    # Editing validation files leaves the training text, and so the tokenizer and the run, alone.
    valid = [each.identity for each in validations if each] or None
    heldout = Artifact.of(
        "heldout", _LAYOUT, content=content, parts=[c.parts for c in chains], valid=valid
    )
    names = [chain.settings.name for chain in chains]
    sources = [
        CleanSource(
            name=chain.settings.name,
            parts=chain.parts,
            content=digest_of([content, position]),
            artifact=Artifact.of(
                "corpus", _LAYOUT, heldout=heldout.digest, names=names, position=position
            ),
            settings=chain.settings,
            resolved=chain.resolved,
            steps=chain.steps,
            passes=_plan_passes(chain.steps),
            validation=validations[position],
        )
        for position, chain in enumerate(chains)
    ]
    return CorpusPlan(
        sources=sources,
        searches=_plan_searches(pools, chains, settings.corpus.max_parts),
        heldout=HeldOut(
            artifact=heldout,
            share=share,
            most_bytes=most_bytes,
            by_original=by_original,
            apart="heldout_apart" in options,
            passages="heldout_passages" in options,
        ),
    )


def count_buckets(parts: int, max_parts: int) -> int:
    return min(ceil(parts / _PARTS_PER_BUCKET), max_parts)


def count_parts(size: int | None, corpus: CorpusSettings) -> int:
    wanted = _PARTS_OF_UNKNOWN_SIZE if size is None else ceil(size / corpus.part_bytes)
    return max(1, min(wanted, corpus.max_parts))


def _plan_steps(
    chain: _Chain,
    position: int,
    stages: list[BoundStage],
    pools: dict[str, list[_Member]],
    corrected: set[str],
) -> None:
    uses: Counter[str] = Counter()
    for stage in stages:
        kind = stage.use if stage.use in _VERSIONS else "stage"
        if kind == "stage":
            chain.rows = chain.survivors
        for version in (_VERSIONS[kind], _VERSIONS[kind] + 1):
            digest = digest_of([stage.digest, version])
            artifact = Artifact.of(kind, _LAYOUT, input=chain.rows, work=digest, parts=chain.parts)
            if artifact.digest not in corrected:
                break
        step = Step(use=stage.use, options=stage.options, artifact=artifact, files=stage.files)
        chain.steps.append(step)
        if step.searches:
            # Sources meet where they name the same search, a second use with second uses. Each is
            # compared with those before it, so no later source can change what it keeps.
            uses[digest] += 1
            pool = pools.setdefault(f"{digest}-{uses[digest]}", [])
            chain.round = max(chain.round + 1, pool[-1].round if pool else 0)
            pool.append(_Member(position, len(chain.steps) - 1, chain.survivors, chain.round))
            chain.survivors = digest_of([[member.survivors for member in pool], digest])
        else:
            chain.rows = digest_of([chain.rows, digest])
            chain.survivors = digest_of([chain.survivors, digest])


def _plan_passes(steps: list[Step]) -> list[Pass]:
    stops, waiting = [], False
    for position, step in enumerate(steps):
        if step.is_users and waiting:
            stops.append(position)
            waiting = False
        waiting |= step.searches
    digests = [step.artifact.digest for step in steps]
    return [
        Pass(artifact=Artifact.of("clean", _LAYOUT, steps=digests[:stop]), stop=stop)
        for stop in [*stops, len(steps)]
    ]


def _plan_searches(
    pools: dict[str, list[_Member]], chains: list[_Chain], max_parts: int
) -> list[Search]:
    """One search per pool, or more where sources name their searches in conflicting orders."""
    searches = []
    for number in sorted({member.round for pool in pools.values() for member in pool}):
        for pool in pools.values():
            if all(member.round != number for member in pool):
                continue
            members = [member for member in pool if member.round <= number]
            parts = sum(chains[member.source].parts for member in members)
            buckets = count_buckets(parts, max_parts)
            inputs = [
                [chains[m.source].steps[m.step].artifact.digest, m.survivors] for m in members
            ]
            artifact = Artifact.of("duplicates", _LAYOUT, inputs=inputs, buckets=buckets)
            places = [(member.source, member.step) for member in members]
            searches.append(Search(artifact=artifact, buckets=buckets, members=places))
    return searches
