"""Adapting a liveness model to a user's cameras and attacks, without PyTorch."""
