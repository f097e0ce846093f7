"""Labelled liveness clips: manifests, public data sets, the crop cache and training samplers."""
