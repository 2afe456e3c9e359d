# A Japanese/English Llama of 1.1B parameters from random weights, on 50B tokens, for Fugaku.
# It has been planned and never run: see docs/performance.md. Weights are billions of tokens.
name: llama-1b

sources:
  - name: web-ja
    dataset: HuggingFaceFW/fineweb-2
    subset: jpn_Jpan
    max_bytes: 1.8e11
    language: ja
    weight: 28
    licence: ODC-By 1.0, and Common Crawl's terms of use
  - name: wikipedia-ja
    dataset: wikimedia/wikipedia
    subset: 20231101.ja
    expected_bytes: 7e9
    language: ja
    weight: 2
    licence: CC BY-SA 3.0 and GFDL
  - name: web-en
    dataset: HuggingFaceFW/fineweb-edu
    subset: sample-100BT
    max_bytes: 1e11
    language: en
    weight: 20
    licence: ODC-By 1.0, and Common Crawl's terms of use

stages: [normalize, language, quality, pii, dedup, near_dedup]

corpus: {part_bytes: 1e9, max_parts: 1000}

tokenizer:
  per_language: {ja: 40000, en: 24000}
  sample_bytes: 4e8

model: {family: llama, layers: 16, hidden: 2048, heads: 32, kv_heads: 8, mlp: 8192, context: 2048}

train:
  tokens: 5e10
  warmup_steps: 1000
  global_batch: 768
  micro_batch: 2
  lr: 5e-4
  threads: 48
  save_every: 200
  eval_every: 1000
  eval_batches: 1

parallel:
  data: 384
  launcher: mpiexec
