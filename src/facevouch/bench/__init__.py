"""Benchmarking a model on the local machine, against a literal implementation of the equations."""
