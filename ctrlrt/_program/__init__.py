"""A manager as a program: flags, settings, plug-ins and `run`."""
