"""Sphinx configuration."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).with_name("_ext")))

project = "FlowTap"
extensions = [
    "cliff.sphinxext",
    "from_code",
    "oslo_config.sphinxext",
    "oslo_policy.sphinxext",
    "sphinx.ext.autodoc",
]
autodoc_typehints = "none"
default_role = "literal"
exclude_patterns = ["_build"]
highlight_language = "text"
# Those that every command of openstack has.
autoprogram_cliff_ignored = [
    *("--help", "--format", "--column", "--max-width", "--fit-width", "--print-empty"),
    *("--noindent", "--prefix", "--quote", "--sort-column", "--variable"),
    *("--sort-ascending", "--sort-descending"),
]
