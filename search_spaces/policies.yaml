# Threshold policies side by side. Each has half of the trials, and the same initial samples.
extends: dcml

sweep:
  noise_ratios: [0.4]
  references: [none, default, oracle]

grid:
  curriculum.policy: [refreshed, paper]
