"""Streaming capture: guidance, the challenge, and the verdict at the end of an attempt."""
