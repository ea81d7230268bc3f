"""The pages of stored policies."""
