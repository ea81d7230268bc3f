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

from keystoneauth1.exceptions import ClientException
from oslo_config import cfg
from oslo_log import log

from flowtap.monitor import config
from flowtap.monitor.daemon import berths
from flowtap.monitor.daemon.chores import EXPECTED
from flowtap.monitor.daemon.keeper import AGAIN, NAME, Line
from flowtap.monitor.daemon.member import Daemon, InterfaceLost
from flowtap.monitor.daemon.membership import Membership, is_refusal
from flowtap.monitor.daemon.neutron import Neutron
from flowtap.monitor.daemon.pods import Pods
from flowtap.monitor.daemon.registrar import Monitor, Registrar
from flowtap.monitor.daemon.reporter import STATUS
from flowtap.monitor.daemon.succession import Succession
from flowtap.monitor.errors import MonitorError
from flowtap.monitor.host.wiring import Interface, Wiring

LOG = logging.getLogger(__name__)

_RETRY_SECONDS = 2


def run(argv: Sequence[str], line: Line) -> int:
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        # In a thread, as the main one may be inside the event's lock.
        signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())
    # That is the keeper's. Unlike a handler, SIG_IGN would pass to the engine.
    signal.signal(signal.SIGHUP, lambda *_: None)
    os.umask(0o027)
    try:
        conf, registrar = _configure(argv)
        with contextlib.ExitStack() as undo:
            _serve(conf, registrar, line, stop, undo)
    except InterfaceLost as error:
        LOG.warning("Starting again: %s", error)
        return AGAIN
    except (MonitorError, OSError) as error:
        print(f"{NAME}: error: {error}", file=sys.stderr)
        return 1
    LOG.info("%s has stopped", NAME)
    return 0


def _configure(argv: Sequence[str]) -> tuple[cfg.ConfigOpts, Registrar]:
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
        return conf, Pods(conf) if conf.member.pods_socket else Neutron(conf)
    except (cfg.Error, ClientException, UnicodeError) as error:
        raise MonitorError(f"the configuration is not valid: {error}") from None


def _serve(
    conf: cfg.ConfigOpts,
    registrar: Registrar,
    line: Line,
    stop: threading.Event,
    undo: contextlib.ExitStack,
) -> None:
    options = conf.member
    if os.geteuid():
        raise MonitorError("it sets up interfaces and captures, so it must run as root")
    state = Path(options.state_directory)
    lock = undo.enter_context(berths.open_lock(state))
    if not (line.is_successor or berths.acquire(lock)):
        raise MonitorError(
            f"another {NAME} is using {state}; stop it, or set [member] state_directory"
        )
    membership = Membership(registrar, state / "member.json")
    berth, succession = berths.in_use(state), None
    if line.is_successor:
        _require_same_member(membership)
        berth, succession = 1 - berth, Succession(line, state, lock)
    else:
        (state / STATUS).unlink(missing_ok=True)
    if monitor := _take_seat(membership, options.interface, stop):
        arrivals, way_back = registrar.interfaces()
        wiring = Wiring(arrivals, way_back if monitor.inline else None, berth)
        Daemon(conf, membership, monitor, wiring, succession, undo).run(stop)


def _require_same_member(membership: Membership) -> None:
    """A login that Neutron refuses must not replace one that works."""
    registrar = membership.registrar
    try:
        is_same = (
            membership.member_id and membership.monitor == registrar.find_monitor()
        )
    except EXPECTED as error:
        if is_refusal(error):
            raise MonitorError(f"cannot find the monitor: {error}") from None
        LOG.warning("Reloading without %s: %s", registrar.name, error)
        return
    if not is_same:
        raise MonitorError(
            "a reload needs a daemon that has joined the same monitor with the same "
            "ports; restart it instead"
        )


def _take_seat(
    membership: Membership, interface: str, stop: threading.Event
) -> Monitor | None:
    """Wait for what only the registrar can give: the mode, or the interface."""
    registrar = membership.registrar
    while True:
        aim = "find"
        try:
            monitor = membership.monitor or registrar.find_monitor()
            has_joined = membership.member_id and Interface.exists(interface)
            if registrar.gives_interface and not has_joined:
                aim = "join"
                membership.register(monitor)
        except EXPECTED as error:
            if is_refusal(error):
                raise MonitorError(f"cannot {aim} the monitor: {error}") from None
            LOG.warning("Waiting for %s: %s", registrar.name, error)
        else:
            return monitor
        if stop.wait(_RETRY_SECONDS):
            return None
