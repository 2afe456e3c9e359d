"""What the docs show, as data."""

import re
import textwrap

from fugaku_llm.bundle import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
_FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
_OURS = re.compile(r"(^| )(fugaku-llm|snakemake) [-a-z]")


def prose(page):
    return _FENCE.sub("", page.read_text(encoding="utf-8"))


def blocks(*languages):
    for page in PAGES:
        for language, text in _FENCE.findall(page.read_text(encoding="utf-8")):
            if language in languages:
                yield page, textwrap.dedent(text)


def commands():
    """Each line that calls our programs, once, without its prompt and comment."""
    lines = (line for _, text in blocks("sh", "console", "") for line in text.splitlines())
    bare = (re.sub(r"^\$ |\s+#.*", "", line) for line in lines)
    return list(dict.fromkeys(filter(_OURS.search, bare)))
