# The thresholds of the default policy, searched for each noise ratio.
sweep:
  trials: 12
  noise_ratios: [0.2, 0.4]

search:
  curriculum.lambda: {low: 0.4, high: 1.0}
  curriculum.mu_start: {low: 0.7, high: 1.0}
  curriculum.mu_end: {low: 0.9, high: 1.0}
  curriculum.mu_schedule: [constant, step, linear, cosine]
  curriculum.sigma: {low: 0.3, high: 1.0}
  curriculum.proxy_epochs: {low: 1, high: 3}
