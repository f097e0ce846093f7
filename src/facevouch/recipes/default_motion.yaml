# How the shipped motion model is trained. docs/liveness.md gives its error rates.
task: motion
name: own-motion
architecture: {preset: motion}
draws: 7200
photometric: {weight: 0.1, temperature: 0.1}
folds: 3
far: 0.03
local_far: null # a blink is local motion too
schedule:
  steps: 1600
  warmup: 30
  batch_size: 16
  optimizer: muon
  learning_rate: 0.005
  betas: [0.9, 0.99]
  decay: polynomial
  power: 1
  clip_norm: 1
