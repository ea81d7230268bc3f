"""Probe the tunnels and the monitors' members."""
