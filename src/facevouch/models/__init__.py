"""The networks, as plain PyTorch modules with no losses."""
