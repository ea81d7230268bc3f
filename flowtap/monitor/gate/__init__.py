"""The inline gate, which hands back the traffic that a port's rules allow."""
