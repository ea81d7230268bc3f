"""The daemon's Unix sockets: one line of JSON in, and one out."""

import contextlib
import logging
import os
import socket
import socketserver
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from flowtap.pods.errors import PodsError

LOG = logging.getLogger(__name__)

_CALL_BYTES = 16 << 20
_PATIENCE_SECONDS = 60


def serve(path: Path, calls: Any, answer: Callable[[Any, list[int]], object]) -> None:
    """``answer`` gets each call, of the type ``calls``, and the descriptors with it."""
    decoder = msgspec.json.Decoder(calls)

    class Handler(socketserver.StreamRequestHandler):
        timeout = _PATIENCE_SECONDS

        def handle(self) -> None:
            with contextlib.suppress(ConnectionError), contextlib.ExitStack() as undo:
                line, descriptors, _, _ = socket.recv_fds(self.request, 1 << 16, 1)
                for descriptor in descriptors:
                    undo.callback(os.close, descriptor)
                if not line.endswith(b"\n"):
                    line += self.rfile.readline(_CALL_BYTES)
                try:
                    said = answer(decoder.decode(line), descriptors)
                except (PodsError, msgspec.DecodeError) as error:
                    LOG.warning("Refused a call at %s: %s", path, error)
                    said = {"error": str(error)}
                self.wfile.write(msgspec.json.encode(said) + b"\n")

    class Server(socketserver.ThreadingUnixStreamServer):
        daemon_threads = True
        request_queue_size = 256

    path.parent.mkdir(mode=0o700, exist_ok=True)
    path.unlink(missing_ok=True)
    server = Server(str(path), Handler)
    path.chmod(0o600)
    threading.Thread(target=server.serve_forever, args=(None,), daemon=True).start()


def ask(path: Path, call: object) -> Any:
    try:
        with socket.socket(socket.AF_UNIX) as link, link.makefile("rb") as replies:
            link.settimeout(_PATIENCE_SECONDS)
            link.connect(str(path))
            link.sendall(msgspec.json.encode(call) + b"\n")
            answer = msgspec.json.decode(replies.readline())
    except (OSError, msgspec.DecodeError) as error:
        raise PodsError(f"no daemon answers at {path}: {error}") from None
    if "error" in answer:
        raise PodsError(answer["error"])
    return answer
