# The MFSA paper's best model on CASIA-WebFace: ResNet-50 with MFSA and CAL, trained by ArcFace.
task: recognition
name: mfsa-r50
architecture: {backbone: iresnet, depths: [3, 4, 14, 3], attention: mfsa, cal: true}
losses: {scale: 64, margin: 0.5, mask: 1}
augmentation: {mask_probability: 0.5}
schedule:
  epochs: 34
  warmup: 2
  batch_size: 512
  optimizer: sgd
  learning_rate: 0.2
  momentum: 0.9
  weight_decay: 0.0005
  decay: polynomial
  power: 2
  clip_norm: 5
