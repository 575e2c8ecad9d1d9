"""The manager, and the program that is built around it."""
