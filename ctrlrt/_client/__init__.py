"""Reading and writing objects: discovery, the reader, the client and `ensure`."""
