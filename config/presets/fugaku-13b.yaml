# Fugaku-LLM's model, schedule, layout and mixture, with public data in place of its corpora.
# It needs 13,824 nodes, and has never been run: see docs/clusters.md.
# Modelled 1.7 times as fast with parallel: {schedule: zero_bubble, chunks: 5, recompute: false}.
# Weights are the original's billions of tokens.
# Each cap is that many tokens in bytes, with room for what cleaning drops.
name: fugaku-13b

sources:
  - name: web-ja                      # for the Okazaki lab's Common Crawl
    dataset: HuggingFaceFW/fineweb-2
    subset: jpn_Jpan
    max_bytes: 1e12
    language: ja
    weight: 161.2
    licence: ODC-By 1.0, and Common Crawl's terms of use
  - name: c4-ja                       # for CyberAgent's proprietary crawl
    dataset: allenai/c4
    subset: ja
    max_bytes: 5e11
    language: ja
    weight: 54.8
    licence: ODC-By 1.0, and Common Crawl's terms of use
  - name: wikipedia-ja
    dataset: wikimedia/wikipedia
    subset: 20231101.ja
    expected_bytes: 7e9
    language: ja
    weight: 1.6
    licence: CC BY-SA 3.0 and GFDL
  - name: web-en                      # for RedPajama, RefinedWeb, the Pile and the other English
    dataset: HuggingFaceFW/fineweb-edu
    subset: sample-350BT
    max_bytes: 5.5e11
    language: en
    weight: 125.6
    licence: ODC-By 1.0, and Common Crawl's terms of use
  - name: code                        # Python only; the original also had Markdown, Rust and TeX
    dataset: codeparrot/codeparrot-clean
    text_field: content
    expected_bytes: 5e10
    language: code
    weight: 31.0
    licence: that of each file, in the data set's license column
  - name: math                        # for Proof-Pile-2, of which it is a part
    dataset: open-web-math/open-web-math
    expected_bytes: 5e10
    language: math
    weight: 25.7
    licence: ODC-By 1.0, and Common Crawl's terms of use
    stages: [normalize, quality, pii, dedup, near_dedup]

stages: [normalize, language, quality, pii, dedup, near_dedup]

corpus: {part_bytes: 1e9, max_parts: 1000}

# llm-jp's recipe, version 2.2. `language: math` has no vocabulary of its own.
tokenizer:
  per_language: {ja: 30000, en: 20000, code: 10000}
  sample_bytes: 1e9

model: {layers: 40, hidden: 5184, heads: 36, context: 2048, dropout: 0.1, init_std: 0.008}

train:
  steps: 96882                        # 400B tokens
  warmup_steps: 969                   # 4B tokens
  global_batch: 2016
  micro_batch: 1
  lr: 1e-4
  min_lr: 1e-6
  threads: 48
  save_every: 100
  eval_every: 500
  eval_batches: 1

parallel:
  tensor: 6
  pipeline: 8
  data: 288
  recompute: [0, 1, 2, 3]
  shape: 48x6x48
  launcher: mpiexec
