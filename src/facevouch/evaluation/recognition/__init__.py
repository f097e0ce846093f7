"""Scoring pairs of faces, reporting on the scores, and setting thresholds."""
