"""A simulated node, which runs no containers. It is a ctrlrt controller, and uses only the public API."""
