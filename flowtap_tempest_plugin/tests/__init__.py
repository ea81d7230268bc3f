"""Tests that Tempest discovers."""
