"""Time, logs and metrics."""
