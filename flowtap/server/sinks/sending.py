"""Hand alerts to one sink, over one connection."""

import contextlib
import functools
import socket
import ssl
import threading
import time
from collections.abc import Collection, Sequence
from http.client import HTTPConnection, HTTPException

from oslo_config import cfg

from flowtap.model.rules import Network
from flowtap.server.sinks import messages, reach, targets
from flowtap.server.sinks.db import Errand

#: For all that follows the connection, however slowly the sink drips its answer.
SECONDS = 10


def send(errand: Errand, own: Collection[Network]) -> None:
    """Returns once the sink has them. Raises `OSError`."""
    target = targets.parse(errand.url)
    with contextlib.ExitStack() as undo:
        link = undo.enter_context(reach.connect(target, own))
        late = threading.Event()
        timer = threading.Timer(SECONDS, _cut, [undo.enter_context(link.dup()), late])
        timer.start()
        undo.callback(timer.cancel)
        if target.has_tls:
            secured = _context().wrap_socket(link, server_hostname=target.host)
            link = undo.enter_context(secured)
        if target.is_syslog:
            _log(link, errand.alerts)
        else:
            _post(link, target, errand)
        if late.is_set():
            raise TimeoutError("timed out")


@functools.cache
def _context() -> ssl.SSLContext:
    context = ssl.create_default_context()
    if path := cfg.CONF.flowtap.sink_ca_file:
        context.load_verify_locations(path)
    return context


def _cut(link: socket.socket, late: threading.Event) -> None:
    late.set()
    with contextlib.suppress(OSError):
        link.shutdown(socket.SHUT_RDWR)


def _log(link: socket.socket, alerts: Sequence[messages.Alert]) -> None:
    """Syslog confirms nothing, but a server closes only when it has read all."""
    link.sendall(messages.syslog(alerts))
    if isinstance(link, ssl.SSLSocket):
        # Not every server says goodbye in TLS before it closes.
        with contextlib.suppress(ssl.SSLEOFError, ssl.SSLZeroReturnError):
            link.unwrap()
        return
    link.shutdown(socket.SHUT_WR)
    if link.recv(1):
        raise OSError("the host answered, which a syslog server does not")


def _post(link: socket.socket, target: targets.Target, errand: Errand) -> None:
    now = int(time.time())
    headers, body = messages.webhook(errand.id, errand.secret, errand.alerts, now)
    connection = HTTPConnection(target.host, target.port)
    connection.sock, connection.default_port = link, 443 if target.has_tls else 80
    try:
        connection.request("POST", target.path, body, headers)
        with connection.getresponse() as response:
            status = response.status
    except HTTPException:
        raise OSError("the host's answer is not HTTP") from None
    if status // 100 != 2:
        hint = ", and a redirect is never followed" * (status // 100 == 3)
        raise OSError(f"the host answered {status}{hint}")
