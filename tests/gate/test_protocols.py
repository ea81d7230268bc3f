"""HTTP/2, gRPC, WebSocket and Redis through the gate, between real ends."""

import concurrent.futures
import contextlib
import re
import subprocess
import threading

import grpc
import pytest
import redis
from google.protobuf.wrappers_pb2 import StringValue
from redis.backoff import NoBackoff
from redis.retry import Retry
from websockets import InvalidStatus
from websockets.sync import client as websocket_client
from websockets.sync import server as websocket_server

from tests.gate import policy
from tests.gate.rig import PATIENCE, SERVER
from tests.harness import backends

PORT = 6000


def allow(gate, protocol, *requests):
    rules = {
        tag: policy.reading(direction, protocol, PORT, requests)
        for tag, direction in ((10, "out"), (11, "in"))
    }
    gate.assign(rules)


@contextlib.contextmanager
def inside(namespace, manager):
    stack = contextlib.ExitStack()
    yield namespace.call(stack.enter_context, manager)
    namespace.call(stack.close)


def test_curl_and_nginx(gate, red, tmp_path):
    allow(gate, "http", ("*", "/ok/**"))
    site = f"""
        log_format short $request; access_log {tmp_path}/seen short;
        server {{ listen {PORT} http2; return 200 $server_protocol; }}"""

    def curl(path):
        argv = [
            "curl",
            "-s",
            "--http2-prior-knowledge",
            "-w",
            "%header{flowtap-alert} %{http_code}",
        ]
        argv += ["-m", str(PATIENCE), f"http://{SERVER}:{PORT}{path}"]
        return subprocess.check_output([*red.client.enter, *argv], text=True)

    with inside(red.server, backends.nginx(tmp_path, site, PORT)):
        assert curl("/ok/a") == "HTTP/2.0 200"
        assert curl("/admin").endswith("no rule allows GET /admin 403")
    assert (tmp_path / "seen").read_text() == "GET /ok/a HTTP/2.0\n"
    gate.find("flowtap_requests", action="GET", target="/ok/a", vlan=11)


class Shop(grpc.GenericRpcHandler):
    """Each method echoes a stream. ``Slow`` waits to be released."""

    def __init__(self):
        self.called = []
        self.has_begun, self.release = threading.Event(), threading.Event()

    def service(self, details):
        self.called.append(details.method)

        def echo(messages, context):
            messages = list(messages)
            if details.method.endswith("Slow"):
                self.has_begun.set()
                self.release.wait(PATIENCE)
            yield from messages

        return grpc.stream_stream_rpc_method_handler(echo)


@contextlib.contextmanager
def grpc_server(tenant, handler, home):
    """Gives the address of a channel. gRPC's own threads are in no namespace."""
    server = grpc.server(concurrent.futures.ThreadPoolExecutor(4), [handler])
    tenant.server.call(server.add_insecure_port, f"{SERVER}:{PORT}")
    server.start()
    try:
        with tenant.tunnel(PORT, home) as path:
            yield f"unix:{path}"
    finally:
        server.stop(0).wait()


def test_a_denied_call_spares_the_others_of_its_channel(gate, red, tmp_path):
    allow(gate, "http", ("grpc", "/shop.Pricing/*"))
    shop, message = Shop(), StringValue(value="x" * 50_000).SerializeToString()
    with (
        grpc_server(red, shop, tmp_path) as address,
        grpc.insecure_channel(address) as channel,
    ):

        def call(method):
            return channel.stream_stream(method)(iter([message] * 3), timeout=PATIENCE)

        assert list(call("/shop.Pricing/Quote")) == [message] * 3
        slow = call("/shop.Pricing/Slow")
        assert shop.has_begun.wait(PATIENCE)
        with pytest.raises(grpc.RpcError) as denied:
            list(call("/shop.Admin/Wipe"))
        assert denied.value.code() is grpc.StatusCode.PERMISSION_DENIED
        assert "no rule allows grpc /shop.Admin/Wipe" in denied.value.details()
        assert list(call("/shop.Pricing/Quote")) == [message] * 3
        shop.release.set()
        assert list(slow) == [message] * 3
    assert "/shop.Admin/Wipe" not in shop.called


@pytest.mark.parametrize("size", [10, 300_000])
def test_one_connection_goes_on_through_many_denials(gate, red, tmp_path, size):
    allow(gate, "http", ("*", "/ok/**"))
    site = f"""
        log_format short '$connection $request'; access_log {tmp_path}/seen short;
        server {{ listen {PORT} http2; return 200 $request_uri; }}"""
    paths = [f"/{'no' if n % 3 else 'ok'}/{n}" for n in range(30)]
    (tmp_path / "upload").write_bytes(bytes(size))
    argv = ["nghttp", "--stat", "--null-out", f"--timeout={PATIENCE}", "--data=upload"]
    argv += [f"http://{SERVER}:{PORT}{path}" for path in paths]
    with inside(red.server, backends.nginx(tmp_path, site, PORT)):
        said = subprocess.check_output(
            [*red.client.enter, *argv], text=True, cwd=tmp_path
        )
    found = {path: int(code) for code, path in re.findall(r"(\d+) +\S+ (/.*)", said)}
    assert found == {path: 200 if "ok" in path else 403 for path in paths}
    seen = (tmp_path / "seen").read_text().splitlines()
    assert sorted(seen) == sorted(f"1 POST {p} HTTP/2.0" for p in paths if "ok" in p)


def test_a_websocket(gate, red):
    allow(gate, "http", ("websocket", "/live"), ("GET", "/page"))

    def echo(socket):
        for message in socket:
            socket.send(message)

    def connect(path):
        uri = f"ws://{SERVER}:{PORT}{path}"
        return websocket_client.connect(uri, sock=red.connect(PORT))

    with websocket_server.serve(echo, sock=red.listen(PORT)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with connect("/live") as socket:
            for message in ("GET /admin HTTP/1.1\r\n\r\n", bytes(range(256)) * 2000):
                socket.send(message)
                assert socket.recv(PATIENCE) == message
        with pytest.raises(InvalidStatus, match="403"), connect("/admin"):
            pass
    gate.find("flowtap_requests", action="websocket", target="/live", vlan=11)


def test_redis(gate, red, tmp_path):
    allow(gate, "redis", ("*", "cart:*"))
    with (
        inside(red.server, backends.redis(tmp_path, SERVER, PORT)),
        redis.Redis(SERVER, PORT, retry=Retry(NoBackoff(), 0)) as client,
    ):
        assert red.client.call(client.set, "cart:1", bytes(1 << 20))
        with pytest.raises(redis.ConnectionError):
            red.client.call(client.flushall)
        assert len(red.client.call(client.get, "cart:1")) == 1 << 20
    gate.alert("flushall", rule="request", vlan=10)
