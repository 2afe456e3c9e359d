"""Models' folders as other people's tools write them, and runs on them without Snakemake."""

import json
from pathlib import Path

import tokenizers
from tokenizers import Regex, decoders, pre_tokenizers, processors

from fugaku_llm.config.load import load_settings, merge
from fugaku_llm.dag.plan import Plan
from fugaku_llm.model.huggingface import write_weights
from fugaku_llm.model.weights import RandomWeights
from fugaku_llm.tokenizer import load_tokenizer
from fugaku_llm.train.starting_point import fetch_starting_point
from tests.corpus.harness import source
from tests.dag.test_tokens import run
from tests.shards.tiny import prose
from tests.tokenizer.support import bilingual, stock_model

SMOL = "HuggingFaceTB/SmolLM2-135M"
LLAMA3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
HEADERS = (
    "{{ bos_token }}{% for m in messages %}<|head|>{{ m.role }}\n\n{{ m.content | trim }}<|eot|>"
    "{% endfor %}{% if add_generation_prompt %}<|head|>assistant\n\n{% endif %}"
)
LOSSLESS = {
    "byte_fallback": True,
    "normalization_rule_name": "identity",
    "remove_extra_whitespaces": False,
}


def write(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    content = content if isinstance(content, bytes | str) else json.dumps(content)
    Path(path).write_bytes(content if isinstance(content, bytes) else content.encode())


def byte_level(texts=None, pattern=None, special=(), **options):
    built = tokenizers.Tokenizer(tokenizers.models.BPE(**options))
    steps = [pre_tokenizers.Split(Regex(pattern), "isolated")] if pattern else []
    steps.append(pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=not pattern))
    built.pre_tokenizer, built.decoder = pre_tokenizers.Sequence(steps), decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=320,
        special_tokens=list(special),
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    built.train_from_iterator(texts or bilingual(), trainer)
    return built


def like_llama3(folder, template=HEADERS, texts=None, pattern=LLAMA3_PATTERN, ignore_merges=True):
    """Special tokens 320 to 323 lie past the vocabulary. The first starts every text."""
    built = byte_level(texts, pattern, ignore_merges=ignore_merges)
    built.add_special_tokens(["<|begin|>", "<|end|>", "<|head|>", "<|eot|>"])
    start = processors.TemplateProcessing("<|begin|> $A", special_tokens=[("<|begin|>", 320)])
    built.post_processor = processors.Sequence([processors.ByteLevel(), start])
    write(f"{folder}/tokenizer.json", built.to_str())
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "chat_template": template}
    names = {"bos_token": "<|begin|>", "eos_token": "<|end|>"}
    write(f"{folder}/tokenizer_config.json", settings | names)
    return Path(folder)


def like_llama2(folder, texts=None, model_type="bpe", **settings):
    model = stock_model(texts or bilingual(), model_type=model_type, **LOSSLESS)
    write(f"{folder}/tokenizer.model", model)
    names = {"bos_token": "<s>", "eos_token": "</s>", "add_bos_token": True}
    write(f"{folder}/tokenizer_config.json", names | settings)
    return Path(folder)


def add_model(folder, rows, family="llama", tied=True, **config):
    from fugaku_llm.config.model import ModelSettings
    from fugaku_llm.model.families import architecture_for

    shape = {"layers": 1, "hidden": 32, "heads": 2, "context": 160, "tie_embeddings": tied}
    model = architecture_for(ModelSettings(family=family, **shape), rows)
    write(f"{folder}/config.json", model.to_config(0.0) | config)
    write_weights(RandomWeights(model, 1, 0.1), model, Path(folder))
    return Path(folder)


def planned(sources=None, **keys):
    small = {
        "sources": sources or [source("en", prose("en", 60))],
        "stages": [],
        "train": {"steps": 2, "global_batch": 2, "micro_batch": 2},
        "parallel": {"data": 1},
    }
    return Plan.of(load_settings(overrides=merge(small, keys)))


def sharded(plan):
    """The run's tokenizer, and its mixture."""
    if plan.train.start:
        fetch_starting_point(plan.train.start, plan.settings)
    mixture = run(plan)
    return load_tokenizer(plan.tokens.tokenizer.path), mixture
