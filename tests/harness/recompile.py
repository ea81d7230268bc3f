"""Run on a node: write the flows of a fresh compile, for each line that is read.

A line has, as JSON, the path to write to and which members are alive.

It shares nothing with the running agent: it pulls the state from the server and
reads OVSDB for itself. The file has OpenFlow messages, for ``ovs-ofctl ofp-parse``.
"""

import json
import sys

import oslo_messaging
from neutron.agent.common import ovs_lib
from neutron.common import config as neutron_config
from neutron.conf.agent import securitygroups_rpc
from neutron.conf.plugins.ml2.drivers import ovs_conf
from neutron_lib import context, rpc
from oslo_config import cfg

from flowtap import sync
from flowtap_agent import config
from flowtap_agent.compile.compiler import Compiler
from flowtap_agent.compile.topology import Topology
from flowtap_agent.switch import wire
from flowtap_agent.switch.ovsdb import Ovsdb


def main():
    neutron_config.register_common_config_options()
    ovs_conf.register_ovs_agent_opts()
    securitygroups_rpc.register_securitygroups_opts()
    cfg.CONF.register_opts(config.OPTIONS, config.GROUP)
    neutron_config.init(sys.argv[1:])
    settings = config.settings(cfg.CONF)
    ovsdb = Ovsdb(ovs_lib.OVSBridge("br-int"))
    client = rpc.get_client(oslo_messaging.Target(topic=sync.SERVER_TOPIC))
    encoder = wire.Encoder(cfg.CONF.flowtap.first_table)
    for line in sys.stdin:
        path, alive = json.loads(line)
        bridge = ovsdb.read()
        pulled = client.prepare().call(
            context.get_admin_context_without_session(),
            "pull",
            host=settings.host,
            port_ids=list(bridge.by_id),
        )
        sources = {s["port_id"]: sync.decode(sync.Source, s) for s in pulled}
        program = Compiler().compile(sources, Topology(settings, bridge, alive=alive))
        with open(path, "wb") as file:
            for flow in program.flows:
                file.write(wire.flow_mod(encoder.add(flow, None, False)))
        print(*sorted(port.name for port in program.shielded), flush=True)


if __name__ == "__main__":
    main()
