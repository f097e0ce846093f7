"""Capture sessions: their options, and the lease, frames and evaluation of an attempt."""
