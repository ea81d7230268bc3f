"""Decode the MySQL protocol into the statements that the server will run."""
