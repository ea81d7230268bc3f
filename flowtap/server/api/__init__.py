"""What the REST API accepts and shows."""
