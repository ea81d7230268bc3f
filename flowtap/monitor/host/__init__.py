"""The member's machine: wiring, limits, and the supervision of programs."""
