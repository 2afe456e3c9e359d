"""What released code answered. A difference breaks users' runs: mend the code, not the record."""

import json
from pathlib import Path

import pytest


def leaves(value, path=""):
    if isinstance(value, dict | list) and value:
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(inner, f"{path}/{key}")
    else:
        yield path, value


@pytest.fixture
def pinned(tmp_path):
    """`pinned(name, value)` holds JSON-like data equal to `records/<name>.json`."""

    def check(name, value):
        record, text = Path(__file__).parent / f"records/{name}.json", as_text(value)
        if not record.exists():
            (tmp_path / record.name).write_text(text, encoding="utf-8")
            pytest.fail(f"To pin this for good, copy {tmp_path / record.name} to {record.parent}.")
        found, expected = (dict(leaves(json.loads(each))) for each in (text, record.read_bytes()))
        assert list(found) == list(expected)
        for path, leaf in expected.items():
            same = pytest.approx(leaf, rel=1e-9) if isinstance(leaf, float) else leaf
            assert found[path] == same, path

    return check


def as_text(entries):
    """A line for each entry."""
    lines = (json.dumps({key: entries[key]}, default=str, ensure_ascii=False) for key in entries)
    return "{\n" + ",\n".join(line[1:-1] for line in lines) + "\n}\n"
