"""`ctrlrt plan`: what the controllers would change in a live cluster, with nothing stored."""
