# A small, complete sweep on generated data.
extends: dcml

data: {name: glyphs, image_size: 16}
model: {width: 16}
train: {steps: 320}
eval: {episodes: 400}
sweep:
  trials: 8
  noise_ratios: [0.2, 0.4]
