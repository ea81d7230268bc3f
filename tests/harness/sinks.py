"""A webhook's receiver and a real syslog server, in a host that a test has made."""

import base64
import contextlib
import hmac
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from tests.harness.waiting import holds


class Webhook(HTTPServer):
    def __init__(self, host, address, tls=None):
        with host.network():
            super().__init__((address, 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = (
            f"http{'s' * bool(tls)}://{address}:{self.socket.getsockname()[1]}/a?b"
        )
        self.status, self.location, self.requests = 200, "", []
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def server_bind(self):
        self.socket.bind(self.server_address)  # Without a look-up of the name.

    def alerts(self, secret):
        """Of the requests that it has taken. Each must be signed."""
        key, found = base64.b64decode(secret.removeprefix("whsec_")), []
        for status, headers, body in self.requests:
            signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}."
            digest = hmac.digest(key, signed.encode() + body, "sha256")
            assert (
                headers["webhook-signature"]
                == "v1," + base64.b64encode(digest).decode()
            )
            found += json.loads(body)["data"] if status == 200 else []
        return found

    def close(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body, status = (
            self.rfile.read(int(self.headers["Content-Length"])),
            self.server.status,
        )
        self.server.requests.append((status, self.headers, body))
        self.send_response(status)
        self.send_header("Location", self.server.location)
        self.end_headers()

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def rsyslog(host, home, port=514):
    """Gives a function for its messages: the severity, the program, and the text."""
    (home / "rsyslog.conf").write_text(
        f"""global(maxMessageSize="64k") module(load="imtcp")
        input(type="imtcp" port="{port}")
        template(name="t" type="string"
            string="%syslogseverity-text% %app-name% %msg%\\n")
        action(type="omfile" file="{home}/syslog" template="t")"""
    )
    (home / "syslog").touch()
    process = host.popen(["rsyslogd", "-n", "-iNONE", "-f", home / "rsyslog.conf"])

    def messages():
        lines = (home / "syslog").read_text().splitlines()
        return [line.split(" ", 2) for line in lines if " flowtap " in line]

    try:
        assert holds(lambda: f":{port} " in host.check(["ss", "-Hltn"]))
        yield messages
    finally:
        process.terminate()
        process.wait()
