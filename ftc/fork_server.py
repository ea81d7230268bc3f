"""Run a program many times, each in a new process, and pay for its imports once.

The server never reads what its children are given, so none can learn of another's.
Unlike that of `multiprocessing`, it has none of the caller's environment or modules.
"""

import contextlib
import os
import signal
import socket
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import IO, NamedTuple, NoReturn

# A child's three standard streams, and the pipe for its exit status.
_DESCRIPTORS = 4
_CLOSING_SECONDS = 1


class Outcome(NamedTuple):
    #: As `subprocess` gives it, or None if the server has ended.
    status: int | None
    output: bytes
    errors: bytes


class ForkServer:
    """The program must call `serve`. It is started again if it has ended."""

    def __init__(self, argv: Sequence[str], environment: Mapping[str, str]) -> None:
        self._argv, self._environment = argv, environment
        self._lock = threading.Lock()
        self._errors = _memory_file()
        self._start()

    def _start(self) -> None:
        self._requests, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                self._argv,
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=self._errors,
                env=self._environment,
            )

    def run(self, given: bytes) -> Outcome:
        """Blocks only the calling thread."""
        reader, writer = os.pipe()
        with (
            open(reader, "rb") as ending,
            open(writer, "wb") as theirs,
            _memory_file() as stdin,
            _memory_file() as stdout,
            _memory_file() as stderr,
        ):
            stdin.write(given)
            stdin.seek(0)
            self._send([each.fileno() for each in (stdin, stdout, stderr, theirs)])
            theirs.close()
            if status := ending.read():
                return Outcome(int(status), _contents(stdout), _contents(stderr))
            return Outcome(None, b"", _contents(self._errors))

    def _send(self, descriptors: list[int]) -> None:
        with self._lock:
            if self._process.poll() is not None:
                self._requests.close()
                self._start()
            # If it has ended just now, the pipe of the status says so.
            with contextlib.suppress(ConnectionError):
                socket.send_fds(self._requests, [b"."], descriptors)

    def close(self) -> None:
        self._requests.close()
        # It must collect its last child, which a container without an init would keep.
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_CLOSING_SECONDS)
        self._process.kill()
        self._process.wait()
        self._errors.close()


def _memory_file() -> IO[bytes]:
    return open(os.memfd_create("ftc"), "w+b")


def _contents(file: IO[bytes]) -> bytes:
    file.seek(0)
    return file.read()


def serve(main: Callable[[], NoReturn]) -> NoReturn:
    """Call ``main`` in a child for each request, until the caller has gone."""
    requests = socket.socket(fileno=os.dup(0))
    signal.signal(signal.SIGCHLD, _reap)
    while descriptors := socket.recv_fds(requests, 1, _DESCRIPTORS)[1]:
        if not os.fork():
            requests.close()
            _attend(main, descriptors)
        for descriptor in descriptors:
            os.close(descriptor)
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()
    os._exit(0)


def _reap(*_: object) -> None:
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _attend(main: Callable[[], NoReturn], descriptors: list[int]) -> NoReturn:
    """Stand between the server and one child, and tell how that child has ended."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    *streams, ending = descriptors
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    if not (child := os.fork()):
        os.close(ending)
        main()
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    os.write(ending, b"%d" % status)
    os._exit(0)
