"""What the packet-level tests share."""
