"""Policy text to a checked program. Nothing here talks to a cloud."""
