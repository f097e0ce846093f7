"""The server process: its socket, connection limits and shutdown."""
