"""`Client.ensure`: a forced apply that is sent only when it could change something."""
