# A very small model that trains in seconds. It checks a manifest and a machine; do not deploy it.
task: liveness
name: tiny
architecture: {preset: tiny}
input: {frames: 4, size: 32}
photometric: {weight: 0.1, temperature: 0.1}
schedule: {steps: 100, warmup: 10, batch_size: 8, learning_rate: 1.0e-3, log_every: 10}
