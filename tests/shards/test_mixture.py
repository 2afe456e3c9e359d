import os
import tracemalloc
from collections import Counter
from fractions import Fraction

import numpy as np
import pytest

from fugaku_llm.errors import UserError
from fugaku_llm.shards.mixture import Mixture, ShardedSource, shares_of, write_mixture
from fugaku_llm.shards.shard import Shard
from fugaku_llm.shards.write import write_shard
from fugaku_llm.store import Artifact
from fugaku_llm.tokenizer import load_tokenizer
from tests.shards.tiny import build_tiny, prose, tiny_tokenizer
from tests.tokenizer.support import logged

pytestmark = pytest.mark.usefixtures("workdir")


def stream_of(tiny, texts):
    tokenizer = load_tokenizer(tiny.tokenizer.path)
    return [token for text in texts for token in (*tokenizer.encode(text), tokenizer.eos_id)]


def samples(mixture, count):
    return [mixture.sample(number).tolist() for number in range(count)]


def test_an_epoch_is_every_window_of_the_documents_once():
    tiny = build_tiny({"en": prose()}, parts=3)
    stream = stream_of(tiny, prose())
    windows = [(stream * 2)[start : start + 17] for start in range(0, len(stream), 16)]
    mixture = Mixture(tiny.mixture, 16, seed=1)
    drawn = samples(mixture, len(windows))
    assert sorted(drawn) == sorted(windows)
    assert drawn != windows
    assert mixture.sample(np.int64(0)).dtype == np.int64
    counts = np.bincount(stream, minlength=mixture.vocab_size)
    assert np.array_equal(mixture.token_counts("en"), counts)


def test_samples_depend_on_the_seed_but_not_on_parts_or_on_what_was_read_before():
    whole, split = (build_tiny(parts=parts).mixture for parts in (1, 60))
    expected = samples(Mixture(whole, 64, seed=1), 300)
    resumed = Mixture(split, 64, seed=1)
    assert resumed.table(300)["epochs"].min() > 3
    assert [resumed.sample(number).tolist() for number in range(299, -1, -1)] == expected[::-1]
    assert samples(Mixture(whole, 64, seed=2), 300) != expected


def test_a_source_shorter_than_the_context_repeats():
    tiny = build_tiny({"short": ["the cat"]})
    stream = stream_of(tiny, ["the cat"])
    for number, sample in enumerate(samples(Mixture(tiny.mixture, 50, seed=1), 5)):
        assert sample == (stream * 300)[50 * number : 50 * number + 51]


def test_the_table_tells_what_the_samples_hold():
    tiny = build_tiny(weights={"en": 1, "ja": 3})
    mixture, tokenizer = Mixture(tiny.mixture, 32, seed=1), load_tokenizer(tiny.tokenizer.path)
    english = Counter(tokenizer.decode(sample).isascii() for sample in samples(mixture, 400))
    assert (english[True], english[False]) == (100, 300)
    sizes = [len(stream_of(tiny, prose(language))) for language in ("en", "ja")]
    assert mixture.table(400).to_dict("list") == {
        "source": ["en", "ja"],
        "tokens": sizes,
        "share": [0.25, 0.75],
        "epochs": [100 * 32 / sizes[0], 300 * 32 / sizes[1]],
    }


def test_only_more_than_four_epochs_give_a_warning():
    tiny = build_tiny({"en": prose()})
    mixture, four_epochs = Mixture(tiny.mixture, 4, seed=1), len(stream_of(tiny, prose()))
    with logged() as warnings:
        mixture.warn_about_repeats(four_epochs)
        assert not warnings
        mixture.warn_about_repeats(2 * four_epochs)
    assert "'en' repeats 8.0 times" in warnings[0]


@pytest.mark.parametrize(
    ("weights", "expected"),
    [
        ([None, None, None], ["1/10", "3/10", "6/10"]),
        ([2, 1, 1], ["1/2", "1/4", "1/4"]),
        ([0.1, 0.1, 0.2], ["1/4", "1/4", "1/2"]),
        ([0.7, None, None], ["7/10", "1/10", "2/10"]),
    ],
)
def test_sources_without_a_weight_divide_the_rest_by_size(weights, expected):
    assert shares_of(weights, [100, 300, 600]) == [Fraction(share) for share in expected]


def test_held_out_text_is_its_own_stream():
    tiny = build_tiny({"en": prose(), "ja": prose("ja")}, {"en": prose(seed=1)}, parts=4)
    mixture, stream = Mixture(tiny.mixture, 16, seed=1), stream_of(tiny, prose(seed=1))
    heldout = mixture.heldout("en")
    assert len(heldout) == len(stream)
    assert heldout.read(5, 10**9).tolist() == stream[5:]
    assert mixture.heldout("ja") is None


@pytest.mark.parametrize("suffix", [".bin", ".idx"])
def test_a_truncated_or_missing_shard_is_named(workdir, suffix):
    mixture = Mixture(build_tiny({"en": prose()}).mixture, 16, seed=1)
    (path,) = workdir.glob(f"store/*/train-00000{suffix}")
    os.truncate(path, path.stat().st_size - 2)
    with pytest.raises(UserError, match=f"train-00000{suffix} is truncated"):
        mixture.check_files()
    if suffix == ".bin":
        with pytest.raises(UserError, match=r"train-00000\.bin is truncated"):
            mixture.sample(0)
    path.unlink()
    with pytest.raises(UserError, match=f"train-00000{suffix} is missing"):
        mixture.check_files()


def test_shards_of_another_tokenizer_are_refused(workdir):
    shard = write_shard(tiny_tokenizer(prose()), prose(), workdir / "old" / "train")
    source = ShardedSource(name="en", weight=None, train=[shard], valid=[])
    with pytest.raises(UserError, match=r"train\.bin was written with another tokenizer"):
        write_mixture(Artifact.of("mixture", 1), tiny_tokenizer(prose(seed=1)), [source])


def test_400_billion_tokens_in_3400_files_take_megabytes_to_open_and_sample(workdir):
    tokens = 4 * 10**11 // 3400
    with (workdir / "sparse.bin").open("wb") as file:
        file.truncate(2 * tokens)
    shard = Shard(
        prefix="sparse",
        dtype="<u2",
        tokens=tokens,
        documents=1,
        index_bytes=0,
        tokenizer_checksum="",
    )
    sources = [
        ShardedSource(name=str(n), weight=n + 1, train=[shard] * 100, valid=[]).model_dump(
            mode="json"
        )
        for n in range(34)
    ]
    artifact = Artifact.of("mixture", 1)
    artifact.finish(tokenizer_checksum="", vocab_size=48_586, eos_id=2, sources=sources)
    tracemalloc.start()
    try:
        mixture = Mixture(artifact, 2048, seed=1)
        lengths = {len(mixture.sample(number)) for number in (0, 195_312_499, 10**18)}
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert lengths == {2049}
    assert peak < 10 * 2**20
