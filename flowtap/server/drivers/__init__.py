"""The back ends that can enforce contracts, each with a driver.

A driver knows which ports its back end serves, and which nodes run its agent. All that
follows from there, from admission to status, is the same for every back end.
"""

from flowtap.server.core.world import Binding
from flowtap.server.drivers.base import Driver
from flowtap.server.drivers.ovs import OvsDriver

DRIVERS: tuple[Driver, ...] = (OvsDriver(),)


def obstacle(binding: Binding) -> str:
    """Why no back end serves a port that is bound so, in words after "the port"."""
    reasons = [driver.obstacle(binding) for driver in DRIVERS]
    return reasons[0] if all(reasons) else ""
