"""Talking to an API server: configuration, credentials, transport, discovery and verbs."""
