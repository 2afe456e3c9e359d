"""The work of the tokenizer and shard rules. Each job can be repeated after a kill."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow.parquet as pq

from fugaku_llm.corpus.clean_text import part_digest, part_file, read_encoded
from fugaku_llm.corpus.plan import SPLITS, CleanSource
from fugaku_llm.dag.plan import Plan
from fugaku_llm.dag.stages.tokens import SourceShards
from fugaku_llm.errors import UserError
from fugaku_llm.progress import Progress, log, notify
from fugaku_llm.shards.endings import end_of_shards, ending_in
from fugaku_llm.shards.mixture import ShardedSource, write_mixture
from fugaku_llm.shards.reuse import reuse_or_write
from fugaku_llm.shards.shard import SUFFIXES, Shard
from fugaku_llm.shards.supplied import adopt_shard
from fugaku_llm.store import read_json
from fugaku_llm.store.atomic import remove_drafts
from fugaku_llm.store.contents import write_record
from fugaku_llm.tokenizer import Tokenizer, load_tokenizer, qwen
from fugaku_llm.tokenizer.extension import ORIGINAL
from fugaku_llm.tokenizer.extension.learn import extend_tokenizer
from fugaku_llm.tokenizer.model_file import MODEL_FILE
from fugaku_llm.tokenizer.sample import TextSource
from fugaku_llm.tokenizer.supplied import named_as, open_path, read_supplied
from fugaku_llm.tokenizer.train import train_tokenizer


def prepare_tokenizer(plan: Plan) -> None:
    artifact, settings = plan.tokens.tokenizer, plan.settings.tokenizer
    if plan.tokens.base is not None:
        tokenizer = _inherited(plan, plan.tokens.base.path)
    elif settings.path is not None:
        tokenizer = _supplied(plan)
        if plan.settings.model.family == qwen.FAMILY:
            qwen.check_for_qwen(tokenizer)
        pairs = [pair for source in plan.tokens.sources for pair in source.supplied]
        if (end := end_of_shards(pairs, tokenizer)) is not None:
            notify("Documents end in %s (id %d), as in your shards.", tokenizer.piece(end), end)
            tokenizer = ending_in(tokenizer, end)
    elif (artifact.path / MODEL_FILE).exists():
        # Snakemake repeats this job whenever it remakes the corpus, even with the same text.
        tokenizer = load_tokenizer(artifact.path)
    else:
        tokenizer = train_tokenizer(settings, _text_sources(plan), plan.settings.model.family)
    if settings.extend:
        tokenizer.save(artifact.path / ORIGINAL)
        tokenizer, extension = extend_tokenizer(tokenizer, settings, _text_sources(plan))
        extension.write(artifact.path)
    tokenizer.save(artifact.path)
    tokenizer = load_tokenizer(artifact.path)  # As every later job will see it.
    log.info("The tokenizer has %s pieces.", f"{tokenizer.vocab_size:,}")
    artifact.finish(
        checksum=tokenizer.checksum, vocab_size=tokenizer.vocab_size, eos_id=tokenizer.eos_id
    )


def _supplied(plan: Plan) -> Tokenizer:
    path = str(plan.settings.tokenizer.path)
    tokenizer = open_path(path)
    if tokenizer is None or plan.tokens.supplied_checksum not in (None, tokenizer.checksum):
        raise UserError(f"{path} changed while the workflow was running. Run again.")
    return tokenizer


def _inherited(plan: Plan, folder: Path) -> Tokenizer:
    with named_as(folder, "model.init_from", str(plan.settings.model.init_from)):
        tokenizer = read_supplied(folder)
        if plan.train.start and plan.train.start.architecture().family == qwen.FAMILY:
            tokenizer = qwen.as_transformers_reads(tokenizer)
    if path := plan.settings.tokenizer.path:
        # It may be one of the model's files, and lack the tokens that the others add.
        other = _supplied(plan)
        if other.vocab_size > tokenizer.vocab_size or any(
            other.piece(token) != tokenizer.piece(token) for token in range(other.vocab_size)
        ):
            raise UserError(
                f"tokenizer.path: {path} is not the tokenizer of model.init_from, whose "
                "weights mean nothing with another. Remove tokenizer.path."
            )
    return tokenizer


def measure_tokenizer(plan: Plan) -> None:
    from fugaku_llm.tokenizer.measure import measure_compression  # Only this job needs pandas.

    extended, folder = plan.settings.tokenizer.extend, plan.tokens.tokenizer.path
    before = load_tokenizer(folder / ORIGINAL) if extended else None
    measure_compression(_open_tokenizer(plan), _text_sources(plan), plan.tokens.compression, before)


def shard_part(plan: Plan, digest: str, part: int) -> None:
    source, tokenizer = plan.tokens.source_of(digest), _open_tokenizer(plan)
    make = _adopt_part if source.supplied else _encode_part
    listed: dict[str, list] = {split: [] for split in SPLITS}
    files = []
    for split, shard in make(plan, source, part, tokenizer):
        listed[split].append(shard.model_dump(mode="json"))
        files += shard.files
    write_record(source.markers[part], listed, files)


def mix_sources(plan: Plan) -> None:
    sources = []
    for source in plan.tokens.sources:
        markers = [read_json(marker) for marker in source.markers]
        shards = {split: [s for marker in markers for s in marker[split]] for split in SPLITS}
        sources.append(ShardedSource(name=source.name, weight=source.weight, **shards))
        if source.supplied and not shards["valid"]:
            log.warning(
                "Source '%s' gets no held-out score: no file is named valid, val or dev.",
                source.name,
            )
    write_mixture(plan.tokens.mixture, _open_tokenizer(plan), sources)


def _open_tokenizer(plan: Plan) -> Tokenizer:
    artifact = plan.tokens.tokenizer
    tokenizer = load_tokenizer(artifact.path)
    if tokenizer.checksum != artifact.facts()["checksum"]:
        raise UserError(
            f"The tokenizer in {artifact.path} has been altered. Delete that folder and run "
            "again. To use another tokenizer, set tokenizer.path."
        )
    return tokenizer


def _text_sources(plan: Plan) -> list[TextSource]:
    languages = {source.name: source.language for source in plan.settings.sources}
    return [
        TextSource(
            source.name,
            languages[source.name],
            [file for part in range(source.parts) if (file := part_file(source, "train", part))],
            source.artifact.facts()["train"]["bytes"],
        )
        for source in plan.corpus.sources
    ]


def _encode_part(
    plan: Plan, source: SourceShards, part: int, tokenizer: Tokenizer
) -> Iterator[tuple[str, Shard]]:
    clean = next(clean for clean in plan.corpus.sources if clean.name == source.name)
    for split in SPLITS:
        if part_file(clean, split, part) is None:
            continue
        texts = _texts_with_progress(clean, split, part)
        prefix = _fresh_prefix(source, split, part)
        if shard := reuse_or_write(tokenizer, texts, part_digest(clean, split, part), prefix):
            yield split, shard


def _adopt_part(
    plan: Plan, source: SourceShards, part: int, tokenizer: Tokenizer
) -> Iterator[tuple[str, Shard]]:
    first, after = (len(source.supplied) * edge // source.parts for edge in (part, part + 1))
    for number, pair in enumerate(source.supplied[first:after], first):
        yield pair.split, adopt_shard(tokenizer, pair, _fresh_prefix(source, pair.split, number))


def _fresh_prefix(source: SourceShards, split: str, number: int) -> Path:
    """Where a shard goes, cleared of a killed job's drafts."""
    prefix = source.artifact.path / f"{split}-{number:05d}"
    for suffix in SUFFIXES:
        remove_drafts(prefix.with_suffix(suffix))
    return prefix


def _texts_with_progress(source: CleanSource, split: str, part: int) -> Iterator[bytes]:
    documents = pq.read_metadata(part_file(source, split, part)).num_rows
    with Progress(
        f"tokenize {source.name} {part + 1}/{source.parts}", documents, "doc"
    ) as progress:
        for text in read_encoded(source, split, part):
            yield text
            progress.advance()
