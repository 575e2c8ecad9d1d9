"""A parent's children: making them, pruning the rest, and reporting on the parent."""
