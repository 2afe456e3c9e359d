import os
from pathlib import Path

import pytest

from fugaku_llm.errors import UserError
from fugaku_llm.store import (
    Artifact,
    atomic_path,
    fingerprint_files,
    fingerprints,
    read_json,
    write_json,
)
from fugaku_llm.store.locks import FileLock, is_held


def test_a_hash_covers_stage_version_and_inputs_but_not_absent_ones():
    first = Artifact.of("a", 1, x={"p": 1, "q": 2})
    assert first == Artifact.of("a", 1, x={"q": 2, "p": 1}, later=None)
    others = [("b", 1, {"p": 1, "q": 2}), ("a", 2, {"p": 1, "q": 2}), ("a", 1, {"p": 2, "q": 1})]
    assert first.digest not in {Artifact.of(s, v, x=x).digest for s, v, x in others}


def test_a_failed_write_leaves_the_old_file_and_no_litter(workdir):
    Path("a").write_text("old")
    with pytest.raises(ZeroDivisionError), atomic_path(Path("a")) as draft:
        draft.write_text("new")
        raise ZeroDivisionError
    assert {path.name: path.read_text() for path in workdir.iterdir()} == {"a": "old"}


def test_records_from_the_future_and_damaged_ones_are_named(workdir):
    write_json(Path("a.json"), {"x": "日本"}, version=2)
    assert read_json(Path("a.json"), version=2) == {"x": "日本"}
    with pytest.raises(UserError, match=r"a\.json has format version 2.*Upgrade"):
        read_json(Path("a.json"))
    Path("a.json").write_text('{"format_ver')
    with pytest.raises(UserError, match=r"a\.json is damaged"):
        read_json(Path("a.json"))


def test_an_edit_that_keeps_size_and_time_is_noticed(workdir):
    path = Path("a.txt")
    path.write_text("one")
    stat, before = path.stat(), fingerprint_files([path])
    path.write_text("two")
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert fingerprint_files([path]) != before


def test_a_settled_file_is_read_once(workdir, monkeypatch):
    Path("a.txt").write_text("one")
    monkeypatch.setattr(fingerprints, "_SETTLED_NANOSECONDS", -(10**9))
    before = fingerprint_files([Path("a.txt")])
    monkeypatch.setattr(fingerprints, "sha256_of_file", lambda path: "read again")
    assert fingerprint_files([Path("a.txt")]) == before


def test_a_lock_excludes_until_it_is_released(workdir):
    first = FileLock(Path("lock"))
    assert first.acquire() and is_held(Path("lock"))
    assert FileLock(Path("lock")).acquire() is False
    first.release()
    assert not is_held(Path("lock"))
