import sys
from pathlib import Path

import pytest

from fugaku_llm.corpus import user_code
from fugaku_llm.corpus.sources import spool
from fugaku_llm.errors import UserError
from tests.corpus.readers.reading import read_source, save

ENDLESS = """
import itertools, uuid
def rows(width=10):
    for _ in itertools.count():
        yield uuid.uuid4().hex[:width]
"""


@pytest.fixture(autouse=True)
def _own_import_path(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])


def test_strings_rows_and_documents_may_be_mixed():
    code = """
from fugaku_llm import Document
def rows(first):
    return [first, {"text": "row", "score": 2}, {"text": None}, Document("mine", "own", {"a": 1})]
"""
    use = f"{save('my.py', code)}:rows"
    documents, skipped = read_source(use=use, options={"first": "plain"})
    assert [(d.text, d.meta) for d in documents] == [
        ("plain", {}),
        ("row", {"score": 2}),
        ("own", {"a": 1}),
    ]
    assert (documents[-1].id, skipped) == ("mine", {"text field is null": 1})


def test_a_generator_runs_once_up_to_its_cap_and_is_then_shared_among_parts(monkeypatch):
    monkeypatch.setattr(spool, "CHUNK_BYTES", 200)
    use = f"{save('my.py', ENDLESS)}:rows"
    whole = read_source(use=use, max_documents=30)
    assert len({document.id for document in whole[0]}) == 30
    assert all(read_source(parts, use=use, max_documents=30) == whole for parts in (2, 7, 99))
    assert len(read_source(use=use, max_bytes=95)[0]) == 10
    save("my.py", ENDLESS.replace("10", "20"))
    assert len(read_source(use=use, max_documents=30)[0][0].text) == 20


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("yield 'a'; 1 / 0", r"my\.py, line 2 .*ZeroDivisionError"),
        ("yield 'a'; raise SystemExit", "SystemExit"),
        ("return 'text'", "returned str"),
        ("yield b'text'", "yielded bytes"),
        ("yield {'body': 'a'}", "Its fields are: body"),
        ("yield 'a' * 999", "max_document_bytes"),
    ],
)
def test_a_faulty_generator_is_explained_and_finishes_nothing(body, message):
    save("my.py", f"def rows():\n    {body}\n")
    with pytest.raises(UserError, match=message):
        read_source(use="my.py:rows", max_document_bytes=99)
    assert not list(Path("store").glob("*/manifest.json"))


@pytest.mark.parametrize(
    ("use", "options", "message"),
    [
        ("my.py", {}, 'as "my.py:function"'),
        ("other.py:keep", {}, "there is no file"),
        ("absent.module:keep", {}, "no Python source"),
        ("broken.py:keep", {}, r"broken\.py, line 2"),
        ("my.py:kep", {}, "Did you mean 'keep'"),
        ("my.py:keep", {"least": 1, "mots": 2}, "Did you mean 'most'"),
        ("my.py:keep", {}, "missing a required argument: 'least'"),
    ],
)
def test_mistakes_are_found_without_running_the_file(use, options, message):
    save("my.py", "raise SystemExit\ndef keep(documents, least, *, most=9): ...")
    save("broken.py", "\ndef keep(:")
    with pytest.raises(UserError, match=message):
        user_code.identify(use, options, positional=1)


def test_a_module_is_identified_unimported_and_loaded_only_while_unchanged():
    save("own_package/__init__.py", "open('imported', 'w').close()")
    save("own_package/rows.py", "from textwrap import dedent as tidy")
    digest = user_code.identify("own_package.rows:tidy", {"any": 1})
    assert not Path("imported").exists()
    assert user_code.load("own_package.rows:tidy", digest)(" a") == "a"
    save("own_package/rows.py", "tidy = str")
    with pytest.raises(UserError, match="changed during the run"):
        user_code.load("own_package.rows:tidy", digest)


def test_a_file_may_import_its_neighbours():
    save("code/own_neighbour.py", "WORD = 'next door'")
    save("code/my.py", "from own_neighbour import WORD\ndef rows(): return [WORD]")
    digest = user_code.identify("code/my.py:rows", {})
    assert user_code.load("code/my.py:rows", digest)() == ["next door"]
