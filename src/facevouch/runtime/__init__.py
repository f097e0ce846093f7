"""Inference with exported models, and downloads of the pretrained models that they need."""
