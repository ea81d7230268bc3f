"""What a monitor is, and the probe by which its inline members prove to be alive."""

import enum


class Mode(enum.StrEnum):
    PASSIVE = "passive"
    INLINE = "inline"


class MemberSelection(enum.StrEnum):
    LOCAL = "local"
    ADDRESSES = "addresses"
    CONNECTIONS = "connections"


class Health(enum.StrEnum):
    UNKNOWN = "UNKNOWN"
    UP = "UP"
    DOWN = "DOWN"


# An inline member hands a probe back like any other frame, with whatever tag it has.
# The switch lets no VM's frame reach the member with this source address.
PROBE_SOURCE = "02:f1:07:7a:90:00"
PROBE_TYPE = 0x88B5
# By such frames, from that address, a node tells a member a port's leases.
LEASES_TYPE = 0x88B6
