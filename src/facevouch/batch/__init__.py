"""Resumable batches: one task over many inputs, on this machine or on a Ray cluster."""
