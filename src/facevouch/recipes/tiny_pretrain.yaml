# Pre-training for tiny_liveness.
extends: paper_pretrain
name: tiny-pretrained
architecture: {preset: tiny}
input: {frames: 4, size: 32, margin: 2.1, step_seconds: null}
schedule: {steps: 100, warmup: 10, batch_size: 8, learning_rate: 2.0e-3, log_every: 10}
