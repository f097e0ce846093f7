"""Training the MFSA recogniser."""
