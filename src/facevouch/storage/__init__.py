"""People and sessions, in SQL."""
