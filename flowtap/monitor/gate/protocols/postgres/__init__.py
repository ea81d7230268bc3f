"""Read PostgreSQL's protocol, simple and extended."""
