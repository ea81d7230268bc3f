"""A member's health, and its cause in words that name no host."""

import enum

from flowtap.model.contract import Status
from flowtap.model.monitor import Health
from flowtap.server.core.watch import Watch
from flowtap.server.core.world import World

_BY_STATUS = {Status.ACTIVE: Health.UP, Status.BUILD: Health.UNKNOWN}


class Fault(enum.StrEnum):
    ENGINE = "engine"
    DAEMON = "daemon"


_FAULTS: dict[str, str] = {
    Fault.ENGINE: "The member's engine is not running.",
    Fault.DAEMON: "The member's daemon has stopped reporting.",
}


def health(watch: Watch, world: World, fault: str) -> tuple[Health, str]:
    """Of the member whose port this settled watch is."""
    port = world.ports[watch.port_id]
    arms = {"port": port}
    if watch.member and watch.member.return_port_id:
        arms["return port"] = world.ports[watch.member.return_port_id]
    for name, arm in arms.items():
        if arm.obstacle:
            return Health.DOWN, f"The member's {name} {arm.obstacle}."
        if arm.host is None:
            return Health.DOWN, f"The member's {name} is not bound to a node."
        if arm.host != port.host:
            return Health.DOWN, "The member's two ports are on different nodes."
    host = world.host(port.host or "")
    if not host.has_extension:
        return Health.DOWN, (
            "The member's node does not run the Open vSwitch agent with the flowtap "
            "extension."
        )
    if host.silent:
        return Health.DOWN, "The member's node has stopped reporting."
    if fault:
        return Health.DOWN, _FAULTS[fault]
    report = watch.reports.get(port.host or "")
    if report and report.member:
        return _BY_STATUS.get(report.member.status, Health.DOWN), report.member.detail
    return Health.UNKNOWN, "Waiting for the member's node to answer."
