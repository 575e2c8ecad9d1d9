"""Fleet's bundle controller."""
