"""An API server in memory, and the client in front of it."""
