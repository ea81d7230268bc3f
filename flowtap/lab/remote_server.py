"""Inside the QEMU guest, run commands and reach Unix sockets for the lab outside.

A request is JSON, after its length. With ``{"socket": PATH}`` the connection leads to
that socket. With ``{"argv": [...]}`` it carries the command's output, a NUL and the
exit status; each byte sent back is a signal, and hanging up kills the command.

It imports only a little of the standard library, since emulated Python is slow.
"""

import contextlib
import json
import socket
import subprocess
import sys
import threading


def join(one: socket.socket, other: socket.socket) -> None:
    """Copy both ways, until both ends have finished."""

    def copy(source: socket.socket, target: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                target.sendall(data)
        with contextlib.suppress(OSError):
            target.shutdown(socket.SHUT_WR)

    back = threading.Thread(target=copy, args=(other, one), daemon=True)
    back.start()
    copy(one, other)
    back.join()


def _run(client: socket.socket, argv: list[str]) -> None:
    out = client.fileno()
    process = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=out, stderr=out)

    def pass_signals() -> None:
        with contextlib.suppress(OSError):
            while number := client.recv(1):
                process.send_signal(number[0])
        process.kill()

    threading.Thread(target=pass_signals, daemon=True).start()
    client.sendall(b"\0%d" % process.wait())
    client.shutdown(socket.SHUT_WR)


def _serve(client: socket.socket) -> None:
    with client, contextlib.suppress(OSError):
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        size = int.from_bytes(client.recv(4, socket.MSG_WAITALL))
        request = json.loads(client.recv(size, socket.MSG_WAITALL))
        if "argv" in request:
            _run(client, request["argv"])
            return
        with socket.socket(socket.AF_UNIX) as local:
            local.connect(request["socket"])
            join(client, local)


def main(port: str) -> None:
    with socket.create_server(("", int(port))) as listener:
        while True:
            client, _ = listener.accept()
            threading.Thread(target=_serve, args=(client,), daemon=True).start()


if __name__ == "__main__":
    main(*sys.argv[1:])
