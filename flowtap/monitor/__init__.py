"""What runs in a security VM: the daemon, its engines, the gate and the judge."""
