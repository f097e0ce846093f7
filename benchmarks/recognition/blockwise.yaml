# The shipped recogniser's first stage, for blockwise.py, which sets the batch sizes.
task: recognition
name: facevouch-backbone-2
teacher: teacher
architecture:
  backbone: compact
  depths: [1, 5, 7, 3]
  widths: [96, 128, 256, 256]
  expansion: 1.5
  activation: prelu
  head_channels: 64
  attention: null
  cal: false
losses: {hints: 1}
# The teacher sees the occlusions and distortions too.
augmentation:
  mask_probability: 0.2
  glasses: 0.1
  card: 0.2
  damage: 0.15
  camera: 0.6
  geometric_distortion: 0.08
  colour_distortion: 0.04
blends: {views: 2, probability: 0.6}
balance: 0.5
source_weights: {comask20: 3, webcams: 1.5}
held_out: 300
schedule:
  steps: 2500
  warmup: 20
  batch_size: 8
  optimizer: muon
  learning_rate: 0.02
  betas: [0.9, 0.99]
  weight_decay: 0.01
  decay: polynomial
  power: 1
  log_every: 250
  checkpoint_every: 500
