# A baseline learner: no curriculum, and as many trials as `dcml`. A learner's spec adds its own keys.
curriculum.mode: none
sweep:
  trials: 12
  noise_ratios: [0.2, 0.4]
  references: [default]

search:
  train.lr: {low: 0.008, high: 0.08, log: true}
