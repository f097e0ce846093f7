# The shipped recogniser's second stage: MFSA, CAL, occlusions, degradations and distortions.
extends: blockwise.yaml
name: facevouch-recognition-3
start_from: backbone
frozen: 5
architecture: {attention: mfsa, cal: true, straighten: true, evidence: true}
losses: {hints: 2, mask: 0.03, regions: 0.04, relations: 10, source_relations: 6, contrastive: 1}
augmentation:
  mask_probability: 0.52
  lowered_mask: 0.06
  beard: 0.07
  glasses: 0.07
  concealing_glasses: 0.04
  cap: 0.03
  hand: 0.025
  card: 0.15
  damage: 0.13
  no_face: 0.025
  jitter: 0.005
  masked_jitter: 0.02
  camera: 0.4
  geometric_distortion: 0.1
  colour_distortion: 0.05
blends: {views: 1, probability: 0.6}
crowded: 5
neighbourhoods: 48
schedule:
  steps: 1400
  batch_size: 48
  learning_rate: 0.006
  layer_decay: 0.15
  clip_norm: 1
  log_every: 50
  checkpoint_every: 100
false_match_rate: 0.0008 # under the stated 0.1%, to leave a margin
leave_sources_out: false # see docs/recognition.md
training_data: >-
  Distilled from Espressif's MBF face embedder on LFW DevTrain, CFP, COMASK20, FAPA, webcam recordings and
  portraits of members of the US Congress, without the calibration and test people.
terms: >-
  The teacher is under the MIT licence and its training data is not stated. No terms are stated for most of the
  photographs, so these weights are not cleared for commercial use. COMASK20 has no licence: it was collected for
  research, and its authors ask users to cite H. Vu, M. Nguyen and C. Pham, Masked face recognition with
  convolutional neural networks and local binary patterns, Applied Intelligence, 2021.
