# Distils the shipped liveness model's texture stream from a teacher, on any face images. Run it first.
task: texture
name: facevouch-texture-1
teacher: teacher.onnx
architecture: {preset: video}
input: {frames: 1, size: 168, margin: 3.2}
augmentation:
  rotation: 0.3
  affine: 0.2
  blur: 0.1
  sharpness: 0.5
  mirror: 0.5
  medical_mask: 0.1
  lighting: 0.7
  noise: 0.4
  compression: 0.2
  reframe: 0.8
  tight_crop: 0.15
  padding: 0.08
  overlay: 0.03
  recapture: 1
schedule:
  steps: 2500
  warmup: 10
  batch_size: 8
  optimizer: muon
  learning_rate: 0.015
  betas: [0.9, 0.99]
  weight_decay: 0.01
  decay: polynomial
  power: 1
