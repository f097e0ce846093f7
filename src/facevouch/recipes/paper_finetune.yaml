# G²V²former's second stage: Tables I and III. Set start_from to the directory of a paper_pretrain run.
task: liveness
name: g2v2former
architecture: {preset: paper, dropout: 0.05, drop_path: 0.05}
input: {frames: 8, size: 224, margin: 1.3, step_seconds: 0.2667, clips: 2} # a stride of 8 frames at 30 fps
augmentation: {blur: 0.5, sharpness: 0.5}
label_smoothing: 0.1
photometric: {weight: 1, temperature: 0.02}
schedule:
  optimizer: adamw
  learning_rate: 1.0e-4
  weight_decay: 0.05
  betas: [0.9, 0.999]
  batch_size: 2
  decay: cosine
  warmup: 500
  steps: 20000
  layer_decay: 0.75
  seed: 666
