# GPT-2's smallest shape on Japanese and English Wikipedia: 2.5B tokens, 20 for each parameter.
# The data comes from the Hugging Face Hub and needs no account.
name: wikipedia-124m

sources:
  - name: wikipedia-ja
    dataset: wikimedia/wikipedia
    subset: 20231101.ja
    expected_bytes: 7e9
    language: ja
    weight: 0.6
    licence: CC BY-SA 3.0 and GFDL
  - name: wikipedia-en
    dataset: wikimedia/wikipedia
    subset: 20231101.en
    max_bytes: 5e9
    language: en
    weight: 0.4
    licence: CC BY-SA 3.0 and GFDL

stages: [normalize, quality, dedup, near_dedup]

tokenizer:
  per_language: {ja: 30000, en: 20000}
  sample_bytes: 1e8

model: {layers: 12, hidden: 768, heads: 12, context: 1024}

train:
  steps: 9600
  global_batch: 256
  micro_batch: 4
  lr: 6e-4
  warmup_steps: 400
  save_every: 200
  eval_every: 200
  threads: 4

parallel: {data: 8}
