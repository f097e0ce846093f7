"""The HTTP service and its browser pages."""
