"""Encode given documents with a given tokenizer only once, whichever stage folder asks."""

import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from fugaku_llm.errors import UserError
from fugaku_llm.progress import log
from fugaku_llm.shards.shard import SUFFIXES, Shard
from fugaku_llm.shards.write import write_shard
from fugaku_llm.store import STORE, atomic_path, digest_of, read_json, write_json
from fugaku_llm.store.contents import Entry, contents_of, facts_in, vouches_for
from fugaku_llm.tokenizer import Tokenizer

# Each entry only points at a shard, so any stage folder, and this one, can be deleted freely.
_CATALOGUE = STORE / "shard-catalogue"


def reuse_or_write(
    tokenizer: Tokenizer, texts: Iterable[bytes], texts_digest: str, prefix: Path
) -> Shard | None:
    """Like `write_shard`, but `texts` stays unread if an intact shard of them exists."""
    key = digest_of([tokenizer.checksum, tokenizer.eos_id, texts_digest, *tokenizer.roles.lead])
    entry = _CATALOGUE / f"{key}.json"
    shard = None
    with suppress(OSError, UserError):
        record = read_json(entry)
        earlier = Shard.model_validate(facts_in(record))
        if vouches_for(record, earlier.files):
            shard = _link(earlier, prefix)
    if shard := shard or write_shard(tokenizer, texts, prefix):
        contents = contents_of(prefix.parent, {file: Entry.of(file) for file in shard.files})
        write_json(entry, shard.model_dump(mode="json") | contents)
    return shard


def _link(earlier: Shard, prefix: Path) -> Shard:
    shard = earlier.model_copy(update={"prefix": prefix})
    for suffix in SUFFIXES:
        with atomic_path(shard.file(suffix)) as draft:
            try:
                draft.hardlink_to(earlier.file(suffix))
            except OSError:
                shutil.copyfile(earlier.file(suffix), draft)
    log.info("%s: its documents have not changed, so it is reused.", shard.file(".bin"))
    return shard
