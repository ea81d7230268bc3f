"""Run neutron-openvswitch-agent, without a race that can hang it for good.

After ovs-vswitchd restarts, the agent stops its ovsdb-client and starts another on the
same object. A thread that was reading the old process may then kill the new one, and
the agent ends up waiting for a process that it no longer knows. Neutron 29 does so now
and then on a busy machine, and wires no port afterwards.
"""

import functools
from typing import Any

# This import comes first, since it chooses oslo.service's back end.
from neutron.cmd.agents import ovs_neutron_agent

# isort: split
from neutron.agent.common import polling


class FreshMinimizer(polling.InterfacePollingMinimizer):
    """Gives each ovsdb-client an object of its own."""

    def __init__(self, *arguments: Any, **settings: Any) -> None:
        self._renew = functools.partial(super().__init__, *arguments, **settings)
        self._renew()

    def stop(self) -> None:
        super().stop()
        self._renew()


if __name__ == "__main__":
    polling.InterfacePollingMinimizer = FreshMinimizer
    ovs_neutron_agent.main()
