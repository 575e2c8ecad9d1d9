"""Partial models of Karmada's kinds: the fields that the controllers use. All others survive a read and a write."""
