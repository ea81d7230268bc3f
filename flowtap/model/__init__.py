"""Flow syntax and contract types: pure, with nothing of OpenStack."""
