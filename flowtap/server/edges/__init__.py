"""Edges, their shards, and the rules of the addresses that they guard."""
