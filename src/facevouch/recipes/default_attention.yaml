# A small recogniser's second step: MFSA and CAL are added to the model that default_backbone wrote.
extends: default_backbone
name: facevouch-attention-1
start_from: backbone
frozen: 5
architecture: {attention: mfsa, cal: true}
losses: {hints: 1.5, blockwise: false, mask: 0.03, regions: 0.02, relations: 5}
augmentation: {mask_probability: 0.6, masked_jitter: 0.045, camera: 0.4}
blends: {probability: 0.5}
schedule: {steps: 1300, warmup: 20, batch_size: 24, learning_rate: 0.015, layer_decay: 0.1}
