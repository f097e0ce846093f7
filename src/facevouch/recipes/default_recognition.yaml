# A small recogniser's last step: a long run with occlusions, identity cards and degradations.
extends: default_attention
name: facevouch-recognition-2
start_from: attention
architecture: {straighten: true, evidence: true}
losses: {hints: 1, regions: 0.06}
augmentation:
  mask_probability: 0.58
  lowered_mask: 0.12
  glasses: 0.07
  concealing_glasses: 0.04
  cap: 0.04
  hand: 0.03
  card: 0.2
  damage: 0.11
  no_face: 0.03
  jitter: 0.005
  masked_jitter: 0.02
  camera: 0.5
blends: {probability: 0.7}
crowded: 4
neighbourhoods: 48
mirror: true
schedule: {steps: 3600, batch_size: 32, learning_rate: 0.006, layer_decay: 0.25, checkpoint_every: 200}
