# Every part of the workflow, on 40 MB of published text. ../example.md says where it comes from.
name: study

sources:
  - {name: aozora, path: data/ja/aozora, format: aozora, language: ja, licence: Public domain}
  - name: jsquad
    path: data/ja/jsquad/test-v1.3.json
    text_field: data.paragraphs.context
    language: ja
    licence: CC BY-SA 4.0
  - {name: web, path: data/web, language: ja, licence: CC BY-SA}
  - {name: gutenberg, path: data/en/gutenberg, format: gutenberg, language: en, licence: Public domain in the USA}
  - {name: wikitext, path: data/en/wikitext-2, language: en, licence: CC BY-SA}
  - {name: maths, path: data/math/gsm8k/train.jsonl, text_field: [question, answer], language: math, licence: MIT}

stages:
  - {use: "stages.py:remove_markers", markers: [" [SEP]", " <unk>"]}
  - normalize
  - language
  - quality
  - pii
  - dedup
  - near_dedup
  - decontaminate
corpus: {heldout_by: original}

tokenizer:
  per_language: {ja: 11000, en: 5000, math: 1000}

model: {layers: 4, hidden: 256, heads: 4, context: 512}
train: {steps: 800, global_batch: 8, lr: 2e-3, save_every: 50, eval_every: 100}
parallel: {data: 1}

instruct:
  sources: [{name: dolly, path: data/sft/dolly-15k-ja, licence: CC BY-SA 3.0}]
  epochs: 1
  pack: true
  train: {lr: 5e-4}

evaluate:
  heldout_tokens: 20000
  prompts: [吾輩は, 日本の首都は, It was the best of]
  tasks:
    - {name: jcommonsenseqa, path: data/eval/jcommonsenseqa/valid-v1.3.json, shots: 0}
    - {name: blimp, path: data/eval/blimp}
    - {name: jsquad, path: data/ja/jsquad/valid-v1.3.json, shots: 0, limit: 50}
    - {name: gsm8k, path: data/math/gsm8k/test.jsonl, shots: 0, limit: 20}
  mt_bench: {questions: data/eval/japanese_mt_bench/question_full.jsonl, max_tokens: 48}

export: {gguf: true}
