"""Masked face recognition with Multi-Focal Spatial Attention, and the variants that its paper compares."""

from facevouch.models.mfsa.architecture import Architecture
from facevouch.models.mfsa.embedder import FaceEmbedder

__all__ = ["Architecture", "FaceEmbedder"]
