"""The rules of the llm-jp corpus for code, which catch minified and generated files."""

from collections.abc import Iterator

from fugaku_llm.config.quality import CodeRules


def code_faults(text: str, rules: CodeRules) -> Iterator[str]:
    lengths = [len(line) for line in text.splitlines()] or [0]
    if max(lengths) > rules.max_line:
        yield "very long line"
    if sum(lengths) > rules.max_mean_line * len(lengths):
        yield "long lines"
    if sum(map(str.isalnum, text)) < rules.min_alphanumeric * len(text):
        yield "few letters or digits"
