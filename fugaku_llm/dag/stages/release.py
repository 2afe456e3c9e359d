"""Names the model cards and the GGUF files."""

from pathlib import Path

from fugaku_llm.config.run import Settings
from fugaku_llm.dag.branch import Branch
from fugaku_llm.errors import require
from fugaku_llm.store import Artifact

_CARDS_VERSION = 1
_GGUF_VERSION = 1
_GGUF_FILE = "model.gguf"
_SHOWN_UNDER = {"base": "", "instruct": "instruct/"}


class ReleasePlan(Branch):
    models: dict[str, Artifact]
    scores: Artifact
    cards: Artifact
    """Written with the export, which must not wait for evaluation."""
    scored_cards: Artifact
    """Shown in their place once the scores exist."""
    ggufs: dict[str, Artifact]
    """Always named, since the target `gguf` writes them whatever the config says."""
    wants_gguf: bool

    def model_behind(self, gguf_digest: str) -> tuple[Artifact, Artifact]:
        """The export that a GGUF file is made from, and that file's stage."""
        name = next(name for name, gguf in self.ggufs.items() if gguf.digest == gguf_digest)
        return self.models[name], self.ggufs[name]

    def write_gguf(self, digest: str) -> None:
        _require_gguf()
        from fugaku_llm.model.gguf import write_gguf

        model, target = self.model_behind(digest)
        write_gguf(model.path, target.path / _GGUF_FILE)
        target.finish()

    def outputs(self) -> dict[str, list[Path]]:
        ggufs = [gguf.manifest for gguf in self.ggufs.values() if self.wants_gguf]
        return {"export": [self.cards.manifest, *ggufs], "evaluate": [self.scored_cards.manifest]}

    def links(self) -> dict[str, Path]:
        cards = self.scored_cards if self.scored_cards.finished else self.cards
        links = {}
        for name, gguf in self.ggufs.items():
            if cards.finished and self.models[name].finished:
                links[f"{_SHOWN_UNDER[name]}model/README.md"] = cards.path / f"{name}.md"
            if gguf.finished:
                links[_SHOWN_UNDER[name] + _GGUF_FILE] = gguf.path / _GGUF_FILE
        return links


def _require_gguf() -> None:
    require("gguf", "gguf", "Writing GGUF")


def plan_release(settings: Settings, models: dict[str, Artifact], scores: Artifact) -> ReleasePlan:
    if settings.export.gguf:
        _require_gguf()
    # Names and licences are on the cards, and in no model's hash.
    shown = {
        "models": {name: model.digest for name, model in models.items()},
        "name": settings.name,
        "licence": settings.export.licence,
        "sources": [source.identity() for source in settings.sources],
        "instructions": settings.instruct and [s.identity() for s in settings.instruct.sources],
    }
    return ReleasePlan(
        models=models,
        scores=scores,
        cards=Artifact.of("cards", _CARDS_VERSION, **shown),
        scored_cards=Artifact.of("cards", _CARDS_VERSION, scores=scores.digest, **shown),
        ggufs={
            name: Artifact.of("gguf", _GGUF_VERSION, model=model.digest)
            for name, model in models.items()
        },
        wants_gguf=settings.export.gguf,
    )
