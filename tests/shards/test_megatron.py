import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fugaku_llm.errors import UserError
from fugaku_llm.shards import write
from fugaku_llm.shards.megatron import read_index, token_type
from fugaku_llm.shards.write import write_shard
from fugaku_llm.tokenizer.vocabulary import ALWAYS_PIECES, build_tokenizer
from tests.shards.tiny import prose, tiny_tokenizer
from tests.tokenizer.support import stock_tokenizer


@pytest.fixture(scope="module")
def megatron():
    return pytest.importorskip("megatron.core.datasets.indexed_dataset")


@pytest.fixture(scope="module")
def tokenizer():
    return tiny_tokenizer(prose())


def wide_tokenizer():
    """So many pieces that the commonest letters' ids need more than 16 bits."""
    filler = {chr(0x20000 + number): -1.0 for number in range(66_000)}
    return build_tokenizer(filler | dict.fromkeys(ALWAYS_PIECES, -5.0))


@pytest.mark.parametrize("wide", [False, True])
def test_our_files_equal_megatrons_byte_for_byte(tmp_path, monkeypatch, megatron, tokenizer, wide):
    monkeypatch.setattr(write, "_BYTES_PER_BATCH", 100)
    tokenizer = wide_tokenizer() if wide else tokenizer
    documents = [[*tokenizer.encode(text), tokenizer.eos_id] for text in prose()]
    shard = write_shard(tokenizer, prose(), tmp_path / "ours")
    dataset = megatron.IndexedDataset(str(tmp_path / "ours"))
    assert [dataset[number].tolist() for number in range(len(dataset))] == documents
    dtype = megatron.DType.optimal_dtype(tokenizer.vocab_size)
    builder = megatron.IndexedDatasetBuilder(str(tmp_path / "theirs.bin"), dtype=dtype)
    for ids in documents:
        builder.add_document(ids, [len(ids)])
    builder.finalize(str(tmp_path / "theirs.idx"))
    for suffix in (".bin", ".idx"):
        assert shard.file(suffix).read_bytes() == (tmp_path / f"theirs{suffix}").read_bytes()
    counts = np.bincount(np.concatenate(documents), minlength=tokenizer.vocab_size)
    assert np.array_equal(np.load(shard.file(".npy")), counts)


@pytest.mark.parametrize("size", [300, 65_499, 65_500])
def test_the_token_type_is_megatrons_choice(megatron, size):
    assert token_type(size) == megatron.DType.optimal_dtype(size)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.uint16, np.int32, np.int64])
def test_we_read_megatrons_documents_of_several_sequences(tmp_path, megatron, dtype):
    builder = megatron.IndexedDatasetBuilder(str(tmp_path / "a.bin"), dtype=dtype)
    builder.add_document([1, 2, 3, 4, 5], [2, 3])
    builder.add_document([6], [1])
    builder.finalize(str(tmp_path / "a.idx"))
    index = read_index(tmp_path / "a.idx")
    assert (index.dtype, index.tokens) == (dtype, 6)
    assert (index.lengths.tolist(), index.boundaries.tolist()) == ([2, 3, 1], [0, 2, 3])


def test_no_entry_and_no_shard_is_ever_empty(tmp_path):
    trimming = stock_tokenizer(prose())
    assert write_shard(trimming, ["", " \n "], tmp_path / "a") is None
    assert not list(tmp_path.iterdir())
    assert write_shard(trimming, ["", "the cat", "  "], tmp_path / "a").documents == 1


def test_a_failure_while_writing_leaves_no_file(tmp_path, monkeypatch, tokenizer):
    def texts():
        yield from prose()
        raise OSError("lost the disk")

    monkeypatch.setattr(write, "_BYTES_PER_BATCH", 100)
    with pytest.raises(OSError, match="lost the disk"):
        write_shard(tokenizer, texts(), tmp_path / "a")
    assert not list(tmp_path.iterdir())


@pytest.fixture(scope="module")
def sound(tokenizer, tmp_path_factory):
    shard = write_shard(tokenizer, prose(documents=3), tmp_path_factory.mktemp("sound") / "a")
    return shard.file(".idx"), shard.file(".idx").read_bytes()


@given(st.data())
def test_any_changed_byte_of_an_index_is_refused_or_harmless(sound, data):
    path, content = sound
    position = data.draw(st.integers(0, len(content) - 1))
    damaged = bytearray(content)
    damaged[position] ^= data.draw(st.integers(1, 255))
    path.write_bytes(damaged)
    try:
        index = read_index(path)
    except UserError as error:
        assert "a.idx" in str(error)
    else:
        # Two things can change unnoticed: uint16 to int16, and where documents divide.
        assert position == 17 or position >= 34 + 12 * 3
        assert index.tokens * 2 == path.with_suffix(".bin").stat().st_size


def test_an_index_cut_anywhere_is_refused(sound):
    path, content = sound
    for length in range(len(content)):
        path.write_bytes(content[:length])
        with pytest.raises(UserError, match=r"a\.idx .* truncated"):
            read_index(path)


def test_a_header_that_claims_exabytes_allocates_nothing(sound):
    path, content = sound
    path.write_bytes(content[:18] + struct.pack("<QQ", 2**63, 2**63) + content[34:])
    with pytest.raises(UserError, match="header implies"):
        read_index(path)
