"""The rules for Kubernetes' own kinds."""
