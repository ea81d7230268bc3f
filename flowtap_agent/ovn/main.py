"""The ``flowtap-agent`` command."""

import fcntl
import functools
import os
import re
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path
from typing import NoReturn

import oslo_messaging
from keystoneauth1 import exceptions as keystone_errors
from neutron_lib import rpc
from oslo_config import cfg
from oslo_log import log as logging

from flowtap import service_login
from flowtap_agent.agent import Agent
from flowtap_agent.compile.topology import Firewall, Settings
from flowtap_agent.ovn import config, openflow
from flowtap_agent.ovn.backend import OvnBackend, release_all
from flowtap_agent.ovn.bridges import FrontBridge
from flowtap_agent.ovn.errors import StartError
from flowtap_agent.ovn.memory import Memory
from flowtap_agent.switch.answers import Answers
from flowtap_agent.sync.arrivals import Arrivals
from flowtap_agent.sync.state import State
from flowtap_agent.sync.transport import Api, Rpc, Transport

LOG = logging.getLogger(__name__)

_NAME = "flowtap-agent"
# The UDP ports of OVN's own Geneve and VXLAN.
_OVN_PORTS = (6081, 4789)
# Older ones lose OVN's answers to DHCP and DNS, once a request has come from a tunnel.
_OLDEST_SWITCH = (3, 3)


def main() -> NoReturn:
    conf = cfg.CONF
    # It can end at any instant, since the switch keeps its flows and OVSDB the rest.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        _configure(conf)
        memory = _claim(Path(conf.flowtap.state_path))
        ovsdb = FrontBridge(Path(conf.flowtap.ovs_rundir))
        if conf.remove:
            release_all(ovsdb)
            ovsdb.destroy()
            memory.erase()
        else:
            _serve(conf, ovsdb, memory)
    except (
        StartError,
        cfg.Error,
        keystone_errors.AuthPluginException,
        OSError,
        RuntimeError,
    ) as error:
        print(f"{_NAME}: error: {error}", file=sys.stderr, flush=True)
        os._exit(1)
    except Exception:
        LOG.exception("The agent has failed")
        os._exit(1)
    # os-ken's threads would keep the process alive.
    os._exit(0)


def _configure(conf: cfg.ConfigOpts) -> None:
    config.register(conf)
    logging.register_options(conf)
    oslo_messaging.set_transport_defaults("neutron")
    conf(sys.argv[1:], project=_NAME, validate_default_values=True)
    logging.setup(conf, _NAME)
    # A bad value would otherwise show only when a thread first reads it.
    dict(conf.flowtap)


def _claim(state_path: Path) -> Memory:
    state_path.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        fcntl.flock(os.open(state_path, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise StartError(f"another agent is using {state_path}. Stop it") from None
    return Memory(state_path)


def _serve(conf: cfg.ConfigOpts, ovsdb: FrontBridge, memory: Memory) -> None:
    options, settings = conf.flowtap, read_settings(conf, ovsdb)
    # The casts for this node are heard under this name.
    conf.set_override("host", settings.host)
    transport = _transport(conf)
    answers = Answers(options.answer_address, options.answer_port)
    ovsdb.create()

    state = State(Arrivals(), memory.read(), memory.write)
    backend, app = OvnBackend(ovsdb, settings.host, state), openflow.start()
    environment = os.environ | {"OVS_RUNDIR": options.ovs_rundir}
    agent = Agent(
        settings,
        options,
        state,
        backend=backend,
        ovsdb=ovsdb,
        app=app,
        answers=answers,
        run=functools.partial(
            subprocess.check_output, env=environment, stderr=subprocess.PIPE, text=True
        ),
        transport=transport,
    )
    backend.ask_server, app.on_connect = agent.link.wake, agent.enforcer.wake
    ovsdb.watch(agent.enforcer.ports_changed)
    agent.start()
    if transport.hears_casts:
        # This waits for the broker, and the flows must not.
        threading.Thread(target=_hear_casts, args=[agent], daemon=True).start()
    LOG.info("FlowTap serves %s, in front of OVN", settings.host)
    openflow.stay_connected(Path(options.ovs_rundir, f"{ovsdb.name}.mgmt"))


def read_settings(conf: cfg.ConfigOpts, ovsdb: FrontBridge) -> Settings:
    if conf.flowtap.udp_port in _OVN_PORTS:
        raise StartError(
            f"[flowtap] udp_port is {conf.flowtap.udp_port}, which OVN's own tunnels "
            "use. Choose another"
        )
    version = ovsdb.switch_version()
    if version and tuple(map(int, re.findall(r"\d+", version))) < _OLDEST_SWITCH:
        oldest = ".".join(map(str, _OLDEST_SWITCH))
        raise StartError(
            f"Open vSwitch is {version}, which would lose the DHCP and DNS of a "
            f"redirected port. Upgrade it to {oldest} or later"
        )
    encapsulation = ovsdb.chassis.get("ovn-encap-ip", "").split(",")[0].strip()
    if not encapsulation:
        raise StartError(
            "Open vSwitch has no external_ids:ovn-encap-ip, so this is no node of "
            "OVN's. Under ML2/OVS, use the agent extension instead"
        )
    return Settings(
        conf.host or ovsdb.chassis.get("hostname") or socket.gethostname(),
        conf.flowtap.local_ip or encapsulation,
        Firewall.OVN,
        kernel=ovsdb.datapath_type() == "system",
    )


def _transport(conf: cfg.ConfigOpts) -> Transport:
    if conf.flowtap.link == "rpc":
        rpc.init(conf)
        return Rpc(conf.flowtap.rpc_timeout)
    if (neutron := service_login.neutron(conf)) is None:
        raise StartError("[flowtap] link is api, so [service_auth] needs an auth_type")
    return Api(neutron)


def _hear_casts(agent: Agent) -> None:
    connection = rpc.Connection()
    agent.listen(connection)
    connection.consume_in_threads()
