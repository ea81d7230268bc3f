"""Load-aware placement: which member of a monitor gets each port's traffic. Pure."""
