"""Synthesis of presentation attacks from live images."""
