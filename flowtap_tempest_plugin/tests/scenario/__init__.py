"""Tests that send traffic between guests."""
