"""The chained CNI plugin, its installation, and what the daemon does at its calls."""
