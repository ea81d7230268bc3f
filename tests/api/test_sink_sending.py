"""One delivery, to servers on the loopback of a namespace that the lab has made."""

import contextlib
import socket
import threading
import time

import pytest
from oslo_config import cfg

from flowtap.lab.certificates import Identity
from flowtap.server import config
from flowtap.server.sinks import messages, reach, sending
from flowtap.server.sinks.db import Errand
from tests.harness.sinks import Webhook

ALLOWED, OTHER = "127.0.0.2", "127.0.0.3"
ALERT = {"seq": 1, "severity": "low", "last_seen": "2027-01-01T00:00:00Z"}
SECRET = messages.new_secret()


@pytest.fixture
def host(lab):
    config.register()
    cfg.CONF.set_override("sink_networks", [ALLOWED], "flowtap")
    yield lab.shell()
    cfg.CONF.clear_override("sink_networks", "flowtap")
    cfg.CONF.clear_override("sink_ca_file", "flowtap")
    sending._context.cache_clear()


def send(host, url):
    with host.network():
        sending.send(Errand("id", url, SECRET, "", [ALERT], 1), [])


def test_it_connects_to_the_address_that_it_has_checked(host, monkeypatch):
    answers, real = [ALLOWED, OTHER], socket.getaddrinfo

    def changing(name, *more, **named):
        return real(answers.pop(0) if name == "siem.test" else name, *more, **named)

    monkeypatch.setattr(socket, "getaddrinfo", changing)
    with contextlib.closing(Webhook(host, "0.0.0.0")) as hook:
        url = hook.url.replace("0.0.0.0", "siem.test")
        send(host, url)
        with pytest.raises(reach.Unreachable):
            send(host, url)
        assert hook.alerts(SECRET) == [ALERT]


def test_a_certificate_is_verified(host, tmp_path):
    identity = Identity(tmp_path, ALLOWED)
    with contextlib.closing(Webhook(host, ALLOWED, identity.server())) as hook:
        with pytest.raises(OSError, match="CERTIFICATE_VERIFY_FAILED"):
            send(host, hook.url)
        cfg.CONF.set_override("sink_ca_file", str(identity.path), "flowtap")
        sending._context.cache_clear()
        send(host, hook.url)
        assert hook.alerts(SECRET) == [ALERT]


@contextlib.contextmanager
def serving(host, serve):
    with host.network():
        listener = socket.create_server((ALLOWED, 0))

    def run():
        with contextlib.suppress(OSError), listener.accept()[0] as link:
            serve(link)

    thread = threading.Thread(target=run)
    thread.start()
    with listener:
        yield f"{ALLOWED}:{listener.getsockname()[1]}"
        thread.join()


def test_syslog_over_tls(host, tmp_path):
    identity, got = Identity(tmp_path, ALLOWED), []
    cfg.CONF.set_override("sink_ca_file", str(identity.path), "flowtap")

    def read(link):
        with identity.server().wrap_socket(link, server_side=True) as tls:
            got.extend(iter(tls.recv, b""))

    with serving(host, read) as place:
        send(host, f"syslog+tls://{place}")
    assert b"".join(got) == messages.syslog([ALERT])


def test_a_sink_that_drips_its_answer_is_given_up(host, monkeypatch):
    monkeypatch.setattr(sending, "SECONDS", 0.3)

    def drip(link):
        link.sendall(b"HTTP/1.1 200 OK\r\nX: ")
        while True:
            link.sendall(b"x")
            time.sleep(0.05)

    with serving(host, drip) as place, pytest.raises(OSError):
        send(host, f"http://{place}")
