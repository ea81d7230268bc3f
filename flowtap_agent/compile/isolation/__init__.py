"""Enforce a port's connection rules in the switch, as one stage of its chain.

`profile` has what ports with the same rules share, `peers` the addresses of services,
`port` what is a port's own, and `node` the flows that tie them together.
docs/explanation/isolation.rst follows a frame through them.
"""
