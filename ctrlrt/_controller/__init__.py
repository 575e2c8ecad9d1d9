"""Controllers: from events, through a queue, to a reconciler."""
