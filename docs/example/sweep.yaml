# Nine runs on the default sources, for a scaling law.
name: scaling
recipe: modern
parallel: {data: 1}
sweep:
  model.hidden: [64, 128, 256]
  train.steps: [100, 200, 400]
