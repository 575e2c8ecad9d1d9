"""The manager, and the order in which it starts and stops its parts."""
