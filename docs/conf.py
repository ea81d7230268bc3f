"""Sphinx configuration."""

project = "FlowTap"
extensions = ["oslo_config.sphinxext", "oslo_policy.sphinxext"]
exclude_patterns = ["_build"]
highlight_language = "text"
