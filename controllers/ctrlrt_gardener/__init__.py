"""Gardener's managed-resource controller."""
