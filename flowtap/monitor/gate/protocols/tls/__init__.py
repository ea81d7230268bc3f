"""Read what TLS leaves in the clear."""
