"""Sphinx configuration."""

project = "FlowTap"
exclude_patterns = ["_build"]
highlight_language = "text"
