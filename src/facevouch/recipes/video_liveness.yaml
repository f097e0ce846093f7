# One head for all attacks, on eight frames, with a temporal block and the graph stream on a frozen DINOv2.
task: liveness
name: own-liveness
terms: >-
  The DINOv2 base is Apache-2.0. The shipped texture stream was distilled from MiniFASNet (Apache-2.0)
  on LFW photos, for which no terms are stated.
architecture: {preset: video}
input: {frames: 8, size: 168, margin: 3.2}
frame_counts: [1, 1, 1, 1, 2, 2, 4, 8]
augmentation:
  rotation: 0.4
  affine: 0.2
  blur: 0.15
  sharpness: 0.15
  mirror: 0.5
  medical_mask: 0.15
  lighting: 0.7
  low_resolution: 0.15
  noise: 0.25
  compression: 0.3
  video_codec: 0.35
  reframe: 0.8
  tight_crop: 0.18
  padding: 0.08
  overlay: 0.05
  uneven_timing: 0.4
  recapture: 0.45
pool: {draws: 3200, penalty: 3}
photometric: {weight: 0} # the loss applies to the spatial blocks, which are frozen here
threshold: {far: 0.05, folds: 5, rows: {framing: full}}
schedule: {steps: 200, warmup: 20, batch_size: 16, learning_rate: 2.0e-4, clip_norm: 1}
