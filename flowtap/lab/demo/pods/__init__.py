"""The story of the threats among pods."""
