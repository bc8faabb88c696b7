# The thresholds of `dcml`, together with the training keys that affect accuracy most.
extends: dcml

sweep:
  trials: 24

search:
  train.lr: {low: 0.005, high: 0.125, log: true}
  train.whole_class_epochs: {low: 0, high: 8}
  train.augment: [none, bend, mirror, both]
