"""Read the commands that a client sends to Redis."""
