# A short run of the backbone's last stage, in which benchmarks/recognition/ablation.py varies one thing.
extends: default_attention
frozen: 12
losses: {hints: 0, regions: 0}
schedule: {steps: 120, warmup: 5, learning_rate: 0.03, layer_decay: 0.05}
