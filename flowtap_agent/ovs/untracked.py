"""Keep copies out of the node's connection tracker, under the hybrid firewall.

They cross the monitor's Linux bridge, where Neutron leaves a port without port security
in the node's own zone. Each copied connection would take an entry there, and a full
table drops the new connections of other VMs.
"""

import re
from collections.abc import Mapping

from neutron_lib.utils import runtime
from oslo_concurrency import lockutils

from flowtap.sync import Source
from flowtap_agent.compile.topology import Bridge
from flowtap_agent.neutron_private import run_as_root

# The two ends of the pair of devices between br-int and a port's Linux bridge.
_NEAR, _FAR = "qvo", "qvb"
_RULE = (
    "PREROUTING -m physdev --physdev-in {} -m comment --comment flowtap -j CT --notrack"
)


class Untracked:
    def __init__(self) -> None:
        self._devices: set[str] | None = None

    def follow(self, bridge: Bridge, sources: Mapping[str, Source]) -> None:
        ids = {c.port_id for source in sources.values() for c in source.channels}
        wanted = {
            _FAR + port.name.removeprefix(_NEAR)
            for port in bridge.ports
            if port.port_id in ids
            and port.name.startswith(_NEAR)
            and not port.port_security
        }
        if wanted == self._devices:
            return
        # Neutron edits a table by the positions of its rules, under this lock.
        with lockutils.lock("iptables", runtime.SYNCHRONIZED_PREFIX, external=True):
            for program in ("iptables", "ip6tables"):
                listing = _raw(program, "-S PREROUTING")
                found = set(re.findall(_RULE.format(r"(\S+)"), listing))
                for device in found ^ wanted:
                    verb = "-A " if device in wanted else "-D "
                    _raw(program, verb + _RULE.format(device))
        self._devices = wanted


def _raw(program: str, words: str) -> str:
    argv = [program, "--wait", "-t", "raw", *words.split()]
    return run_as_root(argv)
