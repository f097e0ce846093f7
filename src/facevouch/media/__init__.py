"""Decoding of files, bytes and arrays to upright RGB frames with timestamps."""
