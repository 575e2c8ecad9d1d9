"""HTTP connections to an API server, and requests over them with retries and typed errors."""
