"""Whether an object is ready, judged from the object alone."""
