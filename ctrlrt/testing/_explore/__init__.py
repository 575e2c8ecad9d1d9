"""Finds an operator's bugs by disturbing runs and comparing them with undisturbed ones."""
