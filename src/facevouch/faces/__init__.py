"""Face detection, landmark estimation and tracking."""
