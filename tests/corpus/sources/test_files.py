import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fugaku_llm.config.sources import SourceSettings
from fugaku_llm.corpus.sources import ResolvedSource, read, resolve
from fugaku_llm.errors import UserError
from tests.corpus.readers.reading import read_source, save


def ids(**settings):
    return [document.id for document in read_source(**settings)[0]]


def identity(**settings):
    return resolve(SourceSettings(**{"name": "test", **settings})).identity


@pytest.fixture
def folder():
    for name in ("b.txt", "sub/a.TXT", "code.py", "LICENSE", "README.md", "x.png", "wiki_00"):
        save(f"in/{name}", f"text of {name}")
    save("in/rows.jsonl", '{"text": "row"}')
    for name in (".git/HEAD.txt", "._b.txt", "~$lock.csv"):
        save(f"in/{name}", b"\0" * 9)


@pytest.mark.parametrize("path", ["in", "in/", "in/*", "in/**", "in/**/*", "./in/../in"])
def test_a_folder_gives_its_known_files_and_counts_the_others(folder, path):
    documents, skipped = read_source(path=path)
    assert [d.id for d in documents] == ["b.txt", "code.py", "rows.jsonl:1", "sub/a.TXT"]
    kinds = ("LICENSE", "README.md", "*.png", "other")
    assert skipped == {f"file not read: {kind}": 1 for kind in kinds}


def test_a_named_file_is_read_whatever_its_kind(folder):
    assert ids(path="in/LICENSE") == ["LICENSE"]
    assert ids(path="in/**/wiki_*") == ["wiki_00"]
    assert ids(path=save("in/take[1].txt", "brackets")) == ["take[1].txt"]


def test_a_format_takes_its_own_kind_and_files_of_no_kind(folder):
    assert ids(path="in", format="aozora") == ["b.txt", "sub/a.TXT", "wiki_00"]


def test_links_are_followed_but_not_in_circles():
    save("elsewhere/a.txt", "a")
    Path("in").mkdir()
    Path("in/link").symlink_to("../elsewhere")
    Path("in/loop").symlink_to(".")
    assert ids(path="in") == ["link/a.txt"]
    Path("in/b.txt").symlink_to("gone.txt")
    with pytest.raises(UserError, match=r"b\.txt is a link to gone\.txt"):
        ids(path="in")


def test_the_workflows_own_output_is_no_input():
    save("a.txt", "a")
    save("results/run/b.txt", "b")
    assert ids(path=".") == ids(path="**/*.txt") == ["a.txt"]
    assert ids(path="results/run") == ["b.txt"]


def test_a_name_that_is_not_utf8_still_gives_a_usable_id():
    save(os.fsdecode(b"in/\x94\x4c.txt"), "text")
    assert ids(path="in") == ["\\x94L.txt"]


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("in/novel.txt", "matches no file. Did you mean 'novels.pdf'"),
        ("in/*.txt", "matches no file. Relative paths start at"),
        ("in", "holds only novels.pdf"),
        ("rows.jsonl", "Its fields are: body"),
        ("pointer.jsonl", "git lfs pull"),
    ],
)
def test_mistakes_stop_the_planning(path, message):
    save("in/novels.pdf", "%PDF")
    save("rows.jsonl", '{"body": "text"}')
    save("pointer.jsonl", "version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(UserError, match=message):
        identity(path=path)


def test_identity_follows_content_and_reading_settings_alone():
    save("one/a.txt", "same")
    save("two/a.txt", "same")
    save("two/LICENSE", "terms")
    first = identity(path="one")
    assert first == identity(path="two", name="other", weight=3, language="ja", licence="MIT")
    assert first != identity(path="one", format="aozora")
    save("one/a.txt", "edit")
    assert first != identity(path="one")


def test_identity_is_stable_across_releases():
    found = identity(path=save("a.txt", "text"), encoding="CP932")
    assert found == {"encoding": "cp932", "files": "8cf7b9b39689d5e6"}


def test_a_file_edited_after_planning_is_never_read():
    source = SourceSettings(name="test", path=save("a.txt", "first"))
    resolved = ResolvedSource.model_validate_json(resolve(source).model_dump_json())
    before = Path("a.txt").stat()
    os.utime("a.txt", (1, 1))
    assert [d.text for d in read(source, resolved, 0, 1, Counter())] == ["first"]
    save("a.txt", "other")
    os.utime("a.txt", ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(UserError, match=r"a\.txt changed"):
        next(read(source, resolved, 0, 1, Counter()))


def test_a_file_edited_while_it_is_read_fails_the_job():
    source = SourceSettings(name="test", path=save("a.jsonl", '"a"\n"b"\n'))
    documents = read(source, resolve(source), 0, 1, Counter())
    next(documents)
    save("a.jsonl", '"a"\n"b"\n"c"\n')
    with pytest.raises(UserError, match=r"a\.jsonl changed"):
        list(documents)


@settings(max_examples=25)
@given(
    st.lists(st.lists(st.integers(0, 60), max_size=6), min_size=1, max_size=4), st.integers(2, 40)
)
def test_any_number_of_parts_gives_the_same_documents_and_counts(files, parts):
    folder = f"in{len(list(Path().iterdir()))}"
    for index, sizes in enumerate(files):
        rows = "".join(f'{{"text": "{"x" * size}"}}\n' for size in sizes)
        save(f"{folder}/{index}.{('jsonl', 'txt', 'json')[index % 3]}", rows)
    assert read_source(parts, path=folder) == read_source(path=folder)


def test_planning_imports_nothing_slow():
    save("a.jsonl", '{"text": "a"}')
    script = (
        "import sys; from fugaku_llm.corpus.sources import SourceSettings, resolve\n"
        "for key in ({'path': 'a.jsonl'}, {'dataset': 'a/b'}, {'url': 'http://127.0.0.1/a'}):\n"
        "    resolve(SourceSettings(name='a', **key))\n"
        "print({'pyarrow', 'datasets', 'requests', 'chardet', 'resiliparse'} & set(sys.modules))"
    )
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    output = subprocess.check_output([sys.executable, "-c", script], text=True, env=environment)
    assert output == "set()\n"
