"""Informers, and the client that reads from them."""
