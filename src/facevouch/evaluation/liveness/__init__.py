"""Measuring labelled samples, reporting on their scores, and setting liveness thresholds."""
