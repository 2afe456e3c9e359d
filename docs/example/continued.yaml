# SmolLM2 learns Japanese novels, with a fifth of English. ../performance.md has the results.
name: extended

sources:
  - {name: aozora, path: data/ja/aozora, format: aozora, language: ja, weight: 0.8, licence: Public domain}
  - {name: gutenberg, path: data/en/gutenberg, format: gutenberg, language: en, weight: 0.2, licence: Public domain in the USA}
stages: [normalize, dedup, near_dedup]
corpus: {heldout_bytes: 50000}

model: {init_from: HuggingFaceTB/SmolLM2-135M, context: 512}
tokenizer: {extend: 8000}
train: {steps: 240, global_batch: 2, lr: 5e-4, save_every: 60, keep_checkpoints: 1, eval_every: 60}
parallel: {data: 1}

evaluate: {heldout_tokens: 36000, prompts: [吾輩は, It was the best of]}
export: {licence: apache-2.0}
