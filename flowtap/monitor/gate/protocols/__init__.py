"""The readers of protocols: bytes in, requests out, and no I/O."""
