"""What explains a running controller: its history, its hot loops and the debug endpoint."""
