"""Run neutron-openvswitch-agent, without two races that can stall it for good.

After ovs-vswitchd restarts, the agent stops its ovsdb-client and starts another on the
same object. A thread that was reading the old process may then kill the new one, and
the agent ends up waiting for a process that it no longer knows.

After ovsdb-server restarts, a thread starts the ovsdb-client again. If the main loop
asks for its id just then, the old one's is remembered, and the new one is never read.

Neutron 29 does either now and then on a busy machine, and misses ports afterwards.
"""

import functools
from typing import Any

# This import comes first, since it chooses oslo.service's back end.
from neutron.cmd.agents import ovs_neutron_agent

# isort: split
from neutron.agent.common import ovsdb_monitor, polling


class FreshMinimizer(polling.InterfacePollingMinimizer):
    """Gives each ovsdb-client an object of its own."""

    def __init__(self, *arguments: Any, **settings: Any) -> None:
        self._renew = functools.partial(super().__init__, *arguments, **settings)
        self._renew()

    def stop(self) -> None:
        super().stop()
        self._renew()


class CurrentMonitor(ovsdb_monitor.SimpleInterfaceMonitor):
    """Remembers no id. The lab's ovsdb-client is not behind a root helper."""

    @property
    def pid(self) -> str | None:
        return str(self._process.pid) if self._process else None


if __name__ == "__main__":
    ovsdb_monitor.SimpleInterfaceMonitor = CurrentMonitor
    polling.InterfacePollingMinimizer = FreshMinimizer
    ovs_neutron_agent.main()
