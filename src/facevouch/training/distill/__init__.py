"""Learning from a teacher model, for either task."""
