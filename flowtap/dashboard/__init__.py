"""The Horizon panel."""
