"""Read HTTP/1."""
