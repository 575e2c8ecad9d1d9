"""HTTP servers, their certificates, and the metrics page."""
