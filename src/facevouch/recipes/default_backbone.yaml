# A small recogniser's first step: each block learns the block of Espressif's MFN, on bare faces.
task: recognition
name: facevouch-backbone-1
teacher: teacher
architecture: {backbone: compact, depths: [1, 5, 7, 3], widths: [64, 64, 128, 128], attention: null, cal: false}
losses: {hints: 1, blockwise: true}
augmentation: {mask_probability: 0, jitter: 0}
balance: 0.5
held_out: 300
schedule:
  steps: 1200
  warmup: 10
  batch_size: 8
  optimizer: muon
  learning_rate: 0.015
  betas: [0.9, 0.99]
  weight_decay: 0.01
  decay: polynomial
  power: 1
training_data: >-
  Distilled from Espressif's MFN face embedder on photos from LFW DevTrain and CFP,
  without the people in LFW DevTest or MFR2.
terms: >-
  The teacher is under the MIT licence and its training data is not stated. No terms are stated for the
  photographs, so these weights are not cleared for commercial use.
