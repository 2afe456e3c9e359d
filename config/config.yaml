# The default run: a tiny model on a few megabytes of real text, in minutes on two cores.
# Your own file merges onto this one, and its lists replace these:
#     snakemake --configfile my.yaml
name: default

# Qwen3's architecture, Muon and a final decay, at rates that follow the width and the batch.
# Only this line does not pass to your own file: one that names no recipe gets `fugaku`, a GPT-2.
recipe: modern

# Real text out of ordinary wheels, so the first run works wherever pip does.
sources:
  - name: japanese
    language: ja
    weight: 0.4
    licence: GPL-2.0-or-later (Mercurial), BSD (Trac, JupyterLab), Apache-2.0 (Horizon)
    packages:
      - &mercurial
        pin: mercurial==7.2.6
        sha256: 2bbe8d556fa5ab08f4c4229af5a8e19dfeea19be56dc0d71fbd07725ac470287
        platform: manylinux2014_x86_64
      - &trac
        pin: Trac==1.6
        sha256: 5ff2f3394ebee7cc5b8ee465871cfdecb78ee492a74215b47b6d9ddbcc93b5f7
      - pin: horizon==27.0.0
        sha256: 8a981dae4fb6626e71553aa185f6e429b0b1efb86b04b0a72c3b18ee04f1f990
      - pin: jupyterlab-language-pack-ja-JP==4.5.post3
        sha256: f3fe9d9228f79fa5b289bb271564e106b75c21be79e7874a658ad2aa50901299
    members: "**/ja*/LC_MESSAGES/*.[mp]o"
  - name: english
    language: en
    weight: 0.3
    licence: GPL-2.0-or-later (Mercurial), BSD (Trac)
    packages: [*mercurial, *trac]
    members: ["mercurial/helptext/*.txt", "trac/wiki/default-pages/[A-Z]*"]
  - name: code
    language: code
    weight: 0.3
    licence: BSD
    packages: [*trac]
    members: "trac/**/*.py"

stages: [normalize, dedup]

tokenizer:
  vocab_size: 8192

model:
  layers: 4
  hidden: 256
  heads: 4
  context: 256
  dropout: 0.0

train:
  steps: 300
  global_batch: 8
  seed: 1
  save_every: 100
  eval_every: 100
  threads: 1 # for each rank
  kernels: tuned

parallel:
  tensor: 1
  pipeline: 1
  data: 2
  zero: 1
  collectives: tofu
