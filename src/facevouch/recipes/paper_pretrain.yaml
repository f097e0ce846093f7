# G²V²former's first stage: Tables I and II.
task: pretrain
name: g2v2former-pretrained
architecture: {preset: paper, dropout: 0, drop_path: 0}
input: {frames: 8, size: 224, margin: 1.3, step_seconds: 0.2667} # a stride of 8 frames at 30 fps
augmentation: {rotation: 0.5, affine: 0.5, blur: 0.5, sharpness: 0.5}
hidden: 0.9
schedule:
  optimizer: adamw
  learning_rate: 5.0e-4
  weight_decay: 0.05
  betas: [0.9, 0.95]
  batch_size: 4
  decay: cosine
  warmup: 4000
  steps: 60000
  seed: 666
