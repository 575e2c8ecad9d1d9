"""The HTTP servers of a manager: probes, metrics and their certificates."""
