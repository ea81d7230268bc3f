"""FlowTap's Zeek scripts. This directory is also a zkg package."""

from pathlib import Path

SCRIPTS = Path(__file__).parent / "scripts"
