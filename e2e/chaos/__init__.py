"""Edits objects at random while faults strike, and then checks that the cluster holds exactly what was wanted."""
