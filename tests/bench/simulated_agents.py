"""Many agents in one process: the real link to the server, and no switch.

Arguments are Neutron's configuration file, the seconds between check-ins, and the
hosts. On standard input, ``start`` starts the links; each line is answered with the
hosts that got a cast since the last.
"""

import ipaddress
import json
import sys
import threading

import oslo_messaging
from neutron_lib import rpc
from oslo_config import cfg

from flowtap import sync
from flowtap.model.contract import Status
from flowtap_agent.switch.counters import Ledger
from flowtap_agent.sync.arrivals import Arrivals
from flowtap_agent.sync.server import ServerLink
from flowtap_agent.sync.state import State
from flowtap_agent.sync.transport import Rpc

PATIENCE_SECONDS = 60
ADDRESSES = ipaddress.ip_network("198.18.128.0/17")

heard = set()


class Agent:
    """The link's enforcer, which finds all to be well, and the server's endpoint."""

    target = oslo_messaging.Target(version=sync.VERSION)

    def __init__(self, node, interval):
        self._host, self._state, self.ledger = node.host, State(Arrivals()), Ledger()
        self.link = ServerLink(
            node,
            Rpc(PATIENCE_SECONDS),
            interval,
            self._state,
            self,
            self.keep_guarded,
        )
        self.wake = self.ports_changed = self.link.wake

    def sources_changed(self, context, port_ids):
        heard.add(self._host)
        self.link.mark_stale(port_ids)

    def keep_guarded(self, project_ids):
        """There is no switch to keep them in."""

    def books(self):
        return {}

    def reports(self):
        def well(things):
            return tuple(sync.Finding(each.number, Status.ACTIVE) for each in things)

        return {
            port_id: sync.SourceReport(
                port_id,
                source.generation,
                well(source.contracts),
                well(c for c in source.channels if c.node.host == self._host),
            )
            for port_id, source in self._state.sources()[0].items()
        }


def main(config_file, interval, *hosts):
    cfg.CONF(["--config-file", config_file])
    oslo_messaging.set_transport_defaults("neutron")
    rpc.init(cfg.CONF)
    agents = []
    for host, address in zip(hosts, ADDRESSES.hosts(), strict=False):
        agents.append(Agent(sync.Node(host, str(address)), float(interval)))
        target = oslo_messaging.Target(topic=sync.AGENT_TOPIC, server=host)
        # With the usual 64 for each, the threads would only fight over the interpreter.
        rpc.get_server(target, [agents[-1]]).start(override_pool_size=1)
    for line in sys.stdin:
        if line.strip() == "start":
            for agent in agents:
                threading.Thread(target=agent.link.run, daemon=True).start()
        print(json.dumps(sorted(heard)), flush=True)
        heard.clear()


if __name__ == "__main__":
    main(*sys.argv[1:])
