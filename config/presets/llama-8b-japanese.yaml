# Continues Llama 3.1 8B on 100B tokens, nine tenths of them Japanese, for Fugaku.
# It has been planned and never run: see docs/performance.md. Weights are billions of tokens.
# The model is gated: accept the Llama 3.1 Community License on the Hub, then run `hf auth login`.
name: llama-8b-japanese

sources:
  - name: web-ja
    dataset: HuggingFaceFW/fineweb-2
    subset: jpn_Jpan
    max_bytes: 5.5e11
    language: ja
    weight: 87
    licence: ODC-By 1.0, and Common Crawl's terms of use
  - name: wikipedia-ja
    dataset: wikimedia/wikipedia
    subset: 20231101.ja
    expected_bytes: 7e9
    language: ja
    weight: 3
    licence: CC BY-SA 3.0 and GFDL
  - name: web-en
    dataset: HuggingFaceFW/fineweb-edu
    subset: sample-100BT
    max_bytes: 5e10
    language: en
    weight: 10
    licence: ODC-By 1.0, and Common Crawl's terms of use

stages: [normalize, language, quality, pii, dedup, near_dedup]

corpus: {part_bytes: 1e9, max_parts: 1000}

# The sizes let `plan` work before the download, which then checks them.
model:
  init_from: meta-llama/Llama-3.1-8B
  family: llama
  layers: 32
  hidden: 4096
  heads: 32
  kv_heads: 8
  mlp: 14336
  tie_embeddings: false
  context: 2048

tokenizer: {vocab_size: 128256, extend: 16000}

train:
  tokens: 1e11
  warmup_steps: 1000
  global_batch: 2016
  micro_batch: 1
  lr: 5e-5
  threads: 48
  save_every: 100
  eval_every: 500
  eval_batches: 1

parallel:
  tensor: 8
  data: 288
  launcher: mpiexec

export: {licence: llama3.1}
