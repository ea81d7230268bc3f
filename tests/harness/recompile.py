"""Run on a node: write the flows of a fresh compile, for each line that is read.

A line has, as JSON, the path to write to and which members are alive.

It shares nothing with the running agent: it pulls the state from the server and
reads OVSDB for itself. The file has OpenFlow messages, for ``ovs-ofctl ofp-parse``.
"""

import json
import sys
from pathlib import Path

import oslo_messaging
from neutron_lib import context, rpc
from oslo_config import cfg

from flowtap import sync
from flowtap_agent.compile.compiler import Compiler
from flowtap_agent.compile.topology import Topology
from flowtap_agent.switch import wire


def under_ovs(arguments):
    from neutron.agent.common import ovs_lib
    from neutron.common import config as neutron_config
    from neutron.conf.agent import securitygroups_rpc
    from neutron.conf.plugins.ml2.drivers import ovs_conf

    from flowtap_agent import config
    from flowtap_agent.ovs import ports, settings

    neutron_config.register_common_config_options()
    ovs_conf.register_ovs_agent_opts()
    securitygroups_rpc.register_securitygroups_opts()
    cfg.CONF.register_opts(config.OPTIONS, config.GROUP)
    neutron_config.init(arguments)
    ovsdb = ports.IntegrationBridge(ovs_lib.OVSBridge("br-int"))
    return settings.read(cfg.CONF), lambda: ovsdb.read().by_id, lambda _: ovsdb.read()


def under_ovn(arguments):
    from flowtap_agent.ovn import bridges, config, main, view

    config.register(cfg.CONF)
    cfg.CONF(arguments)
    oslo_messaging.set_transport_defaults("neutron")
    rpc.init(cfg.CONF)
    ovsdb = bridges.FrontBridge(Path(cfg.CONF.flowtap.ovs_rundir))

    def bridge(sources):
        seats = {vif: vif.seat for vif in ovsdb.vifs()}
        return view.bridge(seats, {}, sources.values(), ovsdb.tunnel())

    settings = main.read_settings(cfg.CONF, ovsdb)
    return settings, lambda: [vif.port_id for vif in ovsdb.vifs()], bridge


def main(backend, *arguments):
    open_node = {"ovs": under_ovs, "ovn": under_ovn}[backend]
    settings, port_ids, read_bridge = open_node(list(arguments))
    client = rpc.get_client(oslo_messaging.Target(topic=sync.SERVER_TOPIC))
    encoder = wire.Encoder(cfg.CONF.flowtap.first_table)
    for line in sys.stdin:
        path, alive = json.loads(line)
        pulled = client.prepare().call(
            context.get_admin_context_without_session(),
            "pull",
            host=settings.host,
            port_ids=list(port_ids()),
        )
        sources = {s["port_id"]: sync.decode(sync.Source, s) for s in pulled}
        topology = Topology(settings, read_bridge(sources), alive=alive)
        program = Compiler().compile(sources, topology)
        with open(path, "wb") as file:
            for flow in program.flows:
                file.write(wire.flow_mod(encoder.add(flow, None, False)))
        print(*sorted(port.name for port in program.shielded), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
