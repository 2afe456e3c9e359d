# Teaches SmolLM2-135M Japanese on a laptop, from the default run's text. It needs 4 GB of memory.
# That text is software manuals: put your own under `sources`, and keep some English.
name: smollm2-japanese

sources:
  - name: japanese
    language: ja
    weight: 0.8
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
    weight: 0.2
    licence: GPL-2.0-or-later (Mercurial), BSD (Trac)
    packages: [*mercurial, *trac]
    members: ["mercurial/helptext/*.txt", "trac/wiki/default-pages/[A-Z]*"]

model: {init_from: HuggingFaceTB/SmolLM2-135M, context: 512}   # Apache-2.0
tokenizer: {extend: 2000}

train:
  steps: 200
  global_batch: 2
  lr: 5e-4
  threads: 2                          # raise it to your cores
  save_every: 50
  keep_checkpoints: 1
  eval_every: 50

parallel: {data: 1}

evaluate:
  heldout_tokens: 10000
  prompts: [このコマンドは, The history of]

export: {licence: apache-2.0}
