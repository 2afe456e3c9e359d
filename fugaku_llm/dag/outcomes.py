"""What each stage has made, in a few words for its line on the terminal."""

from contextlib import suppress

from fugaku_llm.dag.plan import Plan
from fugaku_llm.dag.results import results_folder
from fugaku_llm.errors import UserError
from fugaku_llm.train.folder import RunFolder
from fugaku_llm.train.metrics import read_metrics
from fugaku_llm.units import size_text


def _corpus(plan: Plan) -> str:
    sources = [source.artifact.facts() for source in plan.corpus.sources]
    splits = [facts[split] for facts in sources for split in ("train", "valid")]
    documents, size = (sum(split[key] for split in splits) for key in ("documents", "bytes"))
    dropped = sum(sum(stage["dropped"].values()) for facts in sources for stage in facts["stages"])
    kept = f"{documents:,} documents, {size_text(size)}"
    return f"{kept}; {dropped:,} dropped, see {results_folder(plan)}/cleaning/" if dropped else kept


def _shards(plan: Plan) -> str:
    sources = plan.tokens.mixture.facts()["sources"]
    tokens = sum(shard["tokens"] for source in sources for shard in source["train"])
    parts = [f"{tokens:,} training tokens"] if tokens else []
    if plan.instruct and plan.instruct.examples.finished:
        examples = sum(source["train"] for source in plan.instruct.examples.facts()["sources"])
        parts.append(f"{examples:,} examples to tune on")
    return ", ".join(parts)


def _training(folder: RunFolder) -> str:
    if not (rows := read_metrics(folder.metrics)):
        return "none: the model is taken as it is"
    first, last = (
        "not finite" if r["loss"] is None else f"{r['loss']:.2f}" for r in (rows[0], rows[-1])
    )
    speed = rows[-1]["tokens"] / sum(row["seconds"] for row in rows)
    return f"{len(rows):,} steps, loss {first} to {last}, {speed:,.0f} tokens/s"


def outcome_of(plan: Plan, stage: str) -> str:
    # A target that is a file may need only a part of a stage.
    with suppress(FileNotFoundError, UserError):
        match stage:
            case "corpus":
                return _corpus(plan)
            case "tokenizer":
                return f"{plan.tokens.tokenizer.facts()['vocab_size']:,} pieces"
            case "shards":
                return _shards(plan)
            case "train":
                return _training(plan.train.folder)
            case "tune" if plan.instruct:
                return _training(plan.instruct.folder)
    return "done"
