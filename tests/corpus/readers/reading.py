"""Reads a source as the pipeline does."""

from collections import Counter
from pathlib import Path

from fugaku_llm.config.sources import SourceSettings
from fugaku_llm.corpus import sources

JAPANESE = "吾輩は猫である。名前はまだ無い。"
TEXTS = [JAPANESE, 'Hello, "world"; a|b\tc', "一行目です。\n\n二行目、そして続き。", "  NULL"]


def read_source(parts=1, **settings):
    source = SourceSettings(name="test", **settings)
    resolved = sources.resolve(source)
    sources.download(source, resolved)
    skipped = Counter()
    documents = [d for p in range(parts) for d in sources.read(source, resolved, p, parts, skipped)]
    return documents, skipped


def save(name, content):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return str(path)


def texts_of(name, content, **settings):
    return [document.text for document in read_source(path=save(name, content), **settings)[0]]
