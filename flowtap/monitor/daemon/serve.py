"""One daemon: read the configuration, find the monitor, and serve it."""

import contextlib
import importlib.metadata
import logging
import os
import signal
import sys
import threading
from collections.abc import Sequence
from pathlib import Path

from keystoneauth1 import loading
from keystoneauth1.exceptions import ClientException
from openstack.connection import Connection
from oslo_config import cfg
from oslo_log import log

from flowtap.client.api import Client
from flowtap.monitor import config
from flowtap.monitor.daemon import berths, identity
from flowtap.monitor.daemon.chores import EXPECTED
from flowtap.monitor.daemon.keeper import NAME, Line
from flowtap.monitor.daemon.member import Daemon
from flowtap.monitor.daemon.membership import Membership, Monitor, Seat, is_refusal
from flowtap.monitor.daemon.reporter import STATUS
from flowtap.monitor.daemon.succession import Succession
from flowtap.monitor.errors import MonitorError
from flowtap.monitor.host.wiring import Interface, Wiring

LOG = logging.getLogger(__name__)

_RETRY_SECONDS = 3


def run(argv: Sequence[str], line: Line) -> int:
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        # In a thread, as the main one may be inside the event's lock.
        signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())
    # That is the keeper's. Unlike a handler, SIG_IGN would pass to the engine.
    signal.signal(signal.SIGHUP, lambda *_: None)
    os.umask(0o027)
    try:
        conf, client = _configure(argv)
        with contextlib.ExitStack() as undo:
            _serve(conf, client, line, stop, undo)
    except (MonitorError, OSError) as error:
        print(f"{NAME}: error: {error}", file=sys.stderr)
        return 1
    LOG.info("%s has stopped", NAME)
    return 0


def _configure(argv: Sequence[str]) -> tuple[cfg.ConfigOpts, Client]:
    conf = cfg.ConfigOpts()
    config.register(conf)
    log.register_options(conf)
    version = importlib.metadata.version("networking-flowtap")
    try:
        conf(list(argv), project=NAME, prog=NAME, version=version)
        # oslo.config checks a value only when it is read.
        for group in ("member", "engine", "logs", config.AUTH_GROUP):
            dict(conf[group])
        log.setup(conf, NAME)
        auth = loading.load_auth_from_conf_options(conf, config.AUTH_GROUP)
        if auth is None:
            raise MonitorError(
                f"[{config.AUTH_GROUP}] auth_type is not set; put the member's login "
                f"in /etc/{NAME}/{NAME}.conf"
            )
        login = loading.load_session_from_conf_options(
            conf, config.AUTH_GROUP, auth=auth
        )
    except (cfg.Error, ClientException, UnicodeError) as error:
        raise MonitorError(f"the configuration is not valid: {error}") from None
    endpoint = conf[config.AUTH_GROUP]
    connection = Connection(
        session=login,
        region_name=endpoint.region_name,
        interface=endpoint.interface,
        app_name=NAME,
    )
    return conf, Client(connection)


def _serve(
    conf: cfg.ConfigOpts,
    client: Client,
    line: Line,
    stop: threading.Event,
    undo: contextlib.ExitStack,
) -> None:
    options = conf.member
    arrivals = way_back = Interface(options.interface, "interface")
    return_port_id = None
    if options.return_interface not in (None, "", options.interface):
        way_back = Interface(options.return_interface, "return_interface")
        return_port_id = _port_id(conf, way_back, "return_port_id")
    elif options.return_port_id:
        raise MonitorError(
            "[member] return_port_id needs a return_interface of its own"
        )
    seat = Seat(options.monitor, _port_id(conf, arrivals, "port_id"), return_port_id)
    if os.geteuid():
        raise MonitorError("it sets up interfaces and captures, so it must run as root")
    state = Path(options.state_directory)
    lock = undo.enter_context(berths.open_lock(state))
    if not (line.is_successor or berths.acquire(lock)):
        raise MonitorError(
            f"another {NAME} is using {state}; stop it, or set [member] state_directory"
        )
    membership = Membership(client, seat, state / "member.json")
    berth, succession = berths.in_use(state), None
    if line.is_successor:
        _require_same_member(membership)
        berth, succession = 1 - berth, Succession(line, state, lock)
    else:
        (state / STATUS).unlink(missing_ok=True)
    if monitor := membership.monitor or _find_monitor(membership, stop):
        wiring = Wiring(arrivals, way_back if monitor.inline else None, berth)
        Daemon(conf, client, membership, monitor, wiring, succession, undo).run(stop)


def _port_id(conf: cfg.ConfigOpts, interface: Interface, option: str) -> str:
    if given := conf.member[option]:
        return str(given).lower()
    mac = interface.read("address")
    return identity.find_port(mac, conf.member.network_data, option)


def _require_same_member(membership: Membership) -> None:
    """A login that Neutron refuses must not replace one that works."""
    try:
        is_same = (
            membership.member_id and membership.monitor == membership.find_monitor()
        )
    except EXPECTED as error:
        if is_refusal(error):
            raise MonitorError(f"cannot find the monitor: {error}") from None
        LOG.warning("Reloading without Neutron: %s", error)
        return
    if not is_same:
        raise MonitorError(
            "a reload needs a daemon that has joined the same monitor with the same "
            "ports; restart it instead"
        )


def _find_monitor(membership: Membership, stop: threading.Event) -> Monitor | None:
    """On the very first start, only Neutron can say which mode to run in."""
    while True:
        try:
            return membership.find_monitor()
        except EXPECTED as error:
            if is_refusal(error):
                raise MonitorError(f"cannot find the monitor: {error}") from None
            LOG.warning("Waiting for Neutron: %s", error)
        if stop.wait(_RETRY_SECONDS):
            return None
