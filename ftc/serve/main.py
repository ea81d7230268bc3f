"""Start the service's parts, keep time for them, and stop on a signal."""

import contextlib
import logging
import os
import signal
import threading
import time
from collections.abc import Iterator
from typing import Any, NoReturn

import oslo_messaging
import tooz
from keystoneauth1 import loading
from keystoneauth1.exceptions import ClientException
from openstack.connection import Connection
from oslo_config import cfg
from oslo_log import log

from flowtap import service_login
from flowtap.client.api import Client
from ftc import sandbox
from ftc.cloud.session import failing_as
from ftc.errors import FtcError
from ftc.serve import config, notifications
from ftc.serve.peers import Peers, default_url
from ftc.serve.placer import Placer, Timing
from ftc.serve.schedule import Schedule
from ftc.serve.worker import Worker
from ftc.stored import confined

LOG = logging.getLogger(__name__)

_ROLES = {"admin", "service"}
_TICK_SECONDS = 1
# A poll costs the database more in a large cloud, so the next waits so many times as
# long. Neutron takes 20 seconds of silence for our death.
_POLL_SECONDS, _POLL_REST, _LONGEST_POLL_SECONDS = 3, 30, 12
_RETRY_SECONDS = 5
_STOP_SECONDS = 5


def main(argv: list[str]) -> NoReturn:
    conf = cfg.CONF
    config.register(conf)
    log.register_options(conf)
    with _as_bad_configuration():
        conf(argv, project="ftc", prog="ftc-serve", usage="ftc serve [options]")
        log.setup(conf, "ftc")
        connection = _connect(conf)
        schedule = Schedule(conf.serve.concurrent_projects, conf.serve.debounce)
        interval = conf.serve.resync_interval
        peers = _join(conf.coordination.backend_url or default_url())
        worker = Worker(Client(connection), peers, schedule, interval)
        listener = notifications.Listener(conf, connection, worker)
        place = conf.placement
        timing = Timing(place.interval, place.settle_time, place.calm_time, interval)
        placer = Placer(Client(connection), peers, timing) if place.enabled else None

    sandbox.keep_ready(confined)
    # The main thread only waits, so that nothing can keep it from a signal.
    stop, missed = threading.Event(), threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    for target, arguments in (
        (worker.run, ()),
        (_listen, (listener, missed)),
        (_poll, (worker, stop)),
        (_watch_peers, (peers, missed, stop)),
        (_resync, (connection, worker, interval, missed)),
    ):
        threading.Thread(target=target, args=arguments, daemon=True).start()
    if placer:
        threading.Thread(target=placer.run, daemon=True).start()
    LOG.info("ftc serve has started")
    stop.wait()

    # In a thread, as either waits for ever if its server is away.
    leaving = threading.Thread(target=_leave, args=(listener, peers), daemon=True)
    leaving.start()
    worker.stop(_STOP_SECONDS)
    leaving.join(_STOP_SECONDS)
    LOG.info("ftc serve has stopped")
    logging.shutdown()
    os._exit(0)  # Python would wait for the libraries' threads.


@contextlib.contextmanager
def _as_bad_configuration() -> Iterator[None]:
    try:
        yield
    except (cfg.Error, ClientException, oslo_messaging.MessagingException) as error:
        raise FtcError(f"the configuration is not valid: {error}") from None


def _connect(conf: cfg.ConfigOpts) -> Connection:
    auth = loading.load_auth_from_conf_options(conf, service_login.GROUP)
    if auth is None:
        raise FtcError(
            f"[{service_login.GROUP}] auth_type is not set; put the service's login in "
            "/etc/ftc/ftc.conf, or name another file with --config-file"
        )
    group = conf[service_login.GROUP]
    session = loading.load_session_from_conf_options(
        conf, service_login.GROUP, auth=auth
    )
    return Connection(
        session=session,
        region_name=group.region_name,
        interface=group.interface,
        app_name="ftc",
    )


def _join(url: str) -> Peers:
    try:
        return Peers(url)
    except ImportError as error:
        raise FtcError(
            f"[coordination] backend_url needs the Python package {error.name}; "
            "install it beside ftc"
        ) from None
    except (tooz.ToozError, OSError, RuntimeError) as error:
        raise FtcError(f"cannot use [coordination] backend_url: {error}") from None


def _listen(listener: notifications.Listener, missed: threading.Event) -> None:
    while True:
        try:
            listener.start()
        except Exception as error:
            LOG.warning("Cannot listen for notifications: %s", error)
            time.sleep(_RETRY_SECONDS)
        else:
            LOG.info("Listening for notifications")
            missed.set()
            return


def _poll(worker: Worker, stop: threading.Event) -> None:
    while not stop.is_set():
        began = time.monotonic()
        try:
            worker.poll()
        except FtcError as error:
            LOG.warning("Poll failed: %s", error)
        except Exception:
            LOG.exception("Poll failed")
        rest = (time.monotonic() - began) * _POLL_REST
        stop.wait(min(max(rest, _POLL_SECONDS), _LONGEST_POLL_SECONDS))


def _watch_peers(peers: Peers, missed: threading.Event, stop: threading.Event) -> None:
    while not stop.wait(_TICK_SECONDS):
        try:
            if peers.refresh():
                LOG.info("Workers: %d", len(peers.members))
                # A worker that has gone may have taken notifications with it.
                missed.set()
        except Exception as error:
            LOG.warning("Cannot see the other workers: %s", error)
            stop.wait(_RETRY_SECONDS)


def _resync(
    connection: Connection, worker: Worker, interval: float, missed: threading.Event
) -> None:
    while True:
        missed.clear()
        pause = min(interval, _RETRY_SECONDS)
        try:
            _require_roles(connection)
            worker.resync()
            pause = interval
        except FtcError as error:
            LOG.error("Resync failed: %s", error)
        except Exception:
            LOG.exception("Resync failed")
        missed.wait(pause)


def _require_roles(connection: Connection) -> None:
    """Without them Neutron shows no policies, and all would seem to be well."""
    with failing_as("log in"):
        auth: Any = connection.session.auth
        roles = auth.get_access(connection.session).role_names or ()
    if lacking := sorted(_ROLES - {role.lower() for role in roles}):
        raise FtcError(
            f"the user in [{service_login.GROUP}] needs the role "
            f"{' and '.join(lacking)}"
        )


def _leave(listener: notifications.Listener, peers: Peers) -> None:
    # Stop listening first. The resync that our leaving starts could otherwise miss a
    # notification that we still took.
    listener.stop()
    with contextlib.suppress(tooz.ToozError):
        peers.leave()
