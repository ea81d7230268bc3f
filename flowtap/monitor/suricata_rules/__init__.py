"""Enforce connection rules, and HTTP method and path rules, with Suricata inline.

Each port with rules is a tenant of Suricata's ``multi-detect``, chosen by its VLAN
id, so ports may share addresses and one is reloaded without touching another.
``signatures`` turns a port's rules into Suricata's, ``tenants`` loads them, and
``alerts`` reads what they find. What Suricata cannot see or do is done beside it:
``screen`` drops frames by their tag and direction, and ``resets`` gives its resets
their direction.
"""

from flowtap.model.rules import Capability

CAPABILITIES = (Capability.CONNECTION, Capability.HTTP)


class Unenforceable(Exception):
    """Says why Suricata cannot be given a port's rules."""
