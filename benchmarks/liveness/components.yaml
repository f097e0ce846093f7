# The paper's network and its two stages, at a size that components.py can train on a CPU.
task: motion
name: components
architecture:
  preset: tiny
  frames: 4
  size: 64
  patch: 16
  width: 64
  heads: 2
  graph_heads: 1
  decoder_width: 64
draws: 3600
photometric: {weight: 0.1, temperature: 0.1}
schedule:
  steps: 800
  warmup: 30
  batch_size: 16
  optimizer: muon
  learning_rate: 0.005
  betas: [0.9, 0.99]
  decay: polynomial
  power: 1
  clip_norm: 1
  hardware: {workers: 0}
