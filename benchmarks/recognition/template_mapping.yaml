# For template_mapping.py, where a step is one batch of pairs. Enrolment photos are mostly bare and clear.
extends: blockwise.yaml
source_weights: {comask20: 5, webcams: 2}
losses: {hints: 0}
augmentation:
  mask_probability: 0.1
  glasses: 0.03
  card: 0.1
  damage: 0.03
  camera: 0.3
  geometric_distortion: 0
  colour_distortion: 0
blends: {views: 2, probability: 0.65}
schedule: {steps: 228, batch_size: 20}
