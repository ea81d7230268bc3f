"""``flowtap-monitor``: read the configuration, find the monitor, and serve it."""

import contextlib
import fcntl
import importlib.metadata
import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

from keystoneauth1 import loading
from keystoneauth1.exceptions import ClientException
from openstack.connection import Connection
from oslo_config import cfg
from oslo_log import log

from flowtap.client.api import Client
from flowtap.monitor import config
from flowtap.monitor.daemon import identity
from flowtap.monitor.daemon.chores import EXPECTED
from flowtap.monitor.daemon.member import Daemon
from flowtap.monitor.daemon.membership import Membership, Monitor, Seat, is_refusal
from flowtap.monitor.errors import MonitorError
from flowtap.monitor.host.wiring import Interface, Wiring

LOG = logging.getLogger(__name__)

_NAME = "flowtap-monitor"
_RETRY_SECONDS = 3


def main(argv: Sequence[str] | None = None) -> int:
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        # In a thread, as the main one may be inside the event's lock.
        signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())
    os.umask(0o027)
    try:
        conf, client = _configure(sys.argv[1:] if argv is None else argv)
        with contextlib.ExitStack() as undo:
            _serve(conf, client, stop, undo)
    except (MonitorError, OSError) as error:
        print(f"{_NAME}: error: {error}", file=sys.stderr)
        return 1
    LOG.info("%s has stopped", _NAME)
    return 0


def _configure(argv: Sequence[str]) -> tuple[cfg.ConfigOpts, Client]:
    conf = cfg.ConfigOpts()
    config.register(conf)
    log.register_options(conf)
    version = importlib.metadata.version("networking-flowtap")
    try:
        conf(list(argv), project=_NAME, prog=_NAME, version=version)
        # oslo.config checks a value only when it is read.
        for group in ("member", "engine", "logs", config.AUTH_GROUP):
            dict(conf[group])
        log.setup(conf, _NAME)
        auth = loading.load_auth_from_conf_options(conf, config.AUTH_GROUP)
        if auth is None:
            raise MonitorError(
                f"[{config.AUTH_GROUP}] auth_type is not set; put the member's login "
                f"in /etc/{_NAME}/{_NAME}.conf"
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
        app_name=_NAME,
    )
    return conf, Client(connection)


def _serve(
    conf: cfg.ConfigOpts,
    client: Client,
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
    undo.enter_context(_claim(state))
    (state / "status.json").unlink(missing_ok=True)
    membership = Membership(client, seat, state / "member.json")
    if monitor := membership.monitor or _find_monitor(membership, stop):
        wiring = Wiring(arrivals, way_back if monitor.inline else None)
        Daemon(conf, client, membership, monitor, wiring, undo).run(stop)


def _port_id(conf: cfg.ConfigOpts, interface: Interface, option: str) -> str:
    if given := conf.member[option]:
        return str(given).lower()
    mac = interface.read("address")
    return identity.find_port(mac, conf.member.network_data, option)


@contextlib.contextmanager
def _claim(state: Path) -> Iterator[None]:
    state.mkdir(parents=True, exist_ok=True)
    with (state / "daemon.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise MonitorError(
                f"another {_NAME} is using {state}; stop it, or set [member] "
                "state_directory"
            ) from None
        yield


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
