"""What the docs show, as data."""

import re
import textwrap

from fugaku_llm.bundle import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
JOBS = ROOT / "docs/example.md"
_FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
_OURS = re.compile(r"(^| )(fugaku-llm|snakemake) [-a-z]")


def prose(page):
    return _FENCE.sub("", page.read_text(encoding="utf-8"))


def blocks(*languages, pages=PAGES):
    for page in pages:
        for language, text in _FENCE.findall(page.read_text(encoding="utf-8")):
            if language in languages:
                yield page, textwrap.dedent(text)


def commands(pages=PAGES):
    """Each line that calls our programs, once, without its prompt and comment."""
    texts = (text for _, text in blocks("sh", "console", "", pages=pages))
    lines = (line for text in texts for line in text.splitlines())
    bare = (re.sub(r"^\$ |\s+#.*", "", line) for line in lines)
    return list(dict.fromkeys(filter(_OURS.search, bare)))
