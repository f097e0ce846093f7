"""Liveness models: preprocessing of a face track, and inference."""
