"""From tagged frames to streams of bytes, and back."""
