# How the shipped liveness model is trained. docs/liveness.md gives its error rates.
task: liveness
name: own-liveness
terms: >-
  The DINOv2 base is Apache-2.0. The shipped texture stream was distilled from MiniFASNet (Apache-2.0)
  on LFW photos, for which no terms are stated.
architecture:
  preset: default
  prototypes: {count: 1536, width: 384, sharpness: 1.5}
input: {frames: 8, judged: 2, sure_margin: 0.8, size: 168, margin: 3.2, more_views: [whole], crop_borders: true}
augmentation:
  rotation: 0.3
  affine: 0.15
  blur: 0.15
  sharpness: 0.25
  mirror: 0.5
  lighting: 0.7
  low_resolution: 0.12
  noise: 0.2
  compression: 0.25
  video_codec: 0.25
  unusual_camera: 0.22
  reframe: 0.7
  tight_crop: 0.12
  padding: 0.05
  overlay: 0.03
  recapture: 0.4
pool: {draws: 4500}
families:
  screen:
    taps: [5, 7, 9, 11]
    views: [0]
    penalty: 0.35
    texture: 0.06
    cancel_texture_bias: true
    recorded_weight: 0.6
    live_rejected: 0.01
    attacks_accepted: 0.02
    max_live_rejected: 0.03
  print:
    taps: [5, 7, 9, 11]
    views: [0]
    penalty: 1.5
    texture: 0.2
    cancel_texture_bias: true
    recorded_weight: 0.2
    live_rejected: 0.005
  paper_mask: {taps: [7, 9, 11], by_prototypes: true, penalty: 0.7, recorded_weight: 0.3, live_rejected: 0.035}
threshold: {folds: 5, rows: {framing: full}}
schedule: {steps: 1, batch_size: 1, learning_rate: 1} # closed-form fit: only seed and hardware apply
