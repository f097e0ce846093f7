"""Data sets, manifests and the generation of training samples."""
