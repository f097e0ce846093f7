"""Scoring a data set, reporting on the scores, and setting thresholds from them."""
