"""Kubernetes objects in memory. Nothing here does I/O."""
