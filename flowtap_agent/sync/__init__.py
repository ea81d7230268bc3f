"""Learn from the server what this node must hold, and report back."""
