"""A tokenizer and a finished mixture in the working directory, without Snakemake."""

import random
from dataclasses import dataclass

from fugaku_llm.shards.mixture import ShardedSource, write_mixture
from fugaku_llm.shards.write import write_shard
from fugaku_llm.store import Artifact
from fugaku_llm.tokenizer.sample import split_lines
from fugaku_llm.tokenizer.unigram import learn_pieces
from fugaku_llm.tokenizer.vocabulary import build_tokenizer

WORDS = {
    "en": [
        "the",
        "a",
        "cat",
        "dog",
        "river",
        "mountain",
        "sees",
        "finds",
        "follows",
        "under",
        "over",
        "quiet",
        "bright",
        "old",
    ],
    "ja": [
        "猫",
        "犬",
        "川",
        "山",
        "東京",
        "学校",
        "は",
        "が",
        "を",
        "に",
        "見る",
        "歩く",
        "静かな",
        "明るい",
        "古い",
    ],
}


def prose(language="en", documents=40, seed=0):
    """Distinct documents of random sentences."""
    rng = random.Random(f"{language}{seed}")
    space, stop = ("", "。\n") if language == "ja" else (" ", ".\n")

    def sentence():
        return space.join(rng.choices(WORDS[language], k=rng.randint(4, 12))) + stop

    return ["".join(sentence() for _ in range(rng.randint(3, 9))) for _ in range(documents)]


def tiny_tokenizer(texts, vocab_size=360):
    lines = [line for text in texts for line in split_lines(text)]
    return build_tokenizer(learn_pieces(lines, vocab_size, 1.0))


@dataclass(frozen=True)
class Tiny:
    tokenizer: Artifact
    mixture: Artifact


def build_tiny(train=None, valid=None, *, weights=None, vocab_size=360, parts=1):
    """`train` and `valid` map source names to texts; by default, English and Japanese prose."""
    if train is None:
        train = {language: prose(language) for language in WORDS}
        valid = valid or {language: prose(language, 5, seed=1) for language in WORDS}
    valid, weights = valid or {}, weights or {}
    tokenizer = tiny_tokenizer([text for texts in train.values() for text in texts], vocab_size)
    stored = Artifact.of("tokenizer", 1, checksum=tokenizer.checksum)
    tokenizer.save(stored.path)
    stored.finish()
    mixture = Artifact.of("mixture", 1, of=[stored.digest, train, valid, weights, parts])

    def shards(name, split, texts):
        folder = Artifact.of("shards", 1, mixture=mixture.digest, name=name).path
        cuts = [len(texts) * part // parts for part in range(parts + 1)]
        written = [
            write_shard(tokenizer, texts[cuts[n] : cuts[n + 1]], folder / f"{split}-{n:05d}")
            for n in range(parts)
        ]
        return [shard for shard in written if shard]

    sources = [
        ShardedSource(
            name=name,
            weight=weights.get(name),
            train=shards(name, "train", texts),
            valid=shards(name, "valid", valid.get(name, [])),
        )
        for name, texts in train.items()
    ]
    write_mixture(mixture, tokenizer, sources)
    return Tiny(stored, mixture)
