"""One of the lab's daemons: how to declare, start and stop it."""

import dataclasses
import http.client
import socket
from collections.abc import Callable, Iterable, Mapping

from flowtap.lab import layout, processes
from flowtap.lab.errors import LabError
from flowtap.lab.host import Argv, Host
from flowtap.lab.node import Node
from flowtap.lab.options import Options

_GRACE = 30
WSGI_READY = "WSGI app 0 (mountpoint='') ready"


@dataclasses.dataclass(frozen=True)
class Kind:
    """One kind of daemon."""

    argv: Callable[["Service"], Argv]
    is_ready: Callable[["Service"], bool]
    #: What must be ready before it starts: on its own node, or the control host.
    needs: tuple[str, ...] = ()
    #: The nodes that run it, where None is the control host.
    nodes: Callable[[Options], Iterable[int | None]] = lambda options: [None]
    env: Callable[["Service"], Mapping[str, str]] = lambda service: {}
    when_ready: Callable[["Service"], None] = lambda service: None
    #: Opens a socket for it to inherit, whose number becomes its last argument.
    listen: Callable[[layout.Layout], socket.socket] | None = None
    #: Runs only as a feature of that name, or once somebody starts it.
    on_request: bool = False
    #: It runs on the machine of this name, if the lab has that.
    machine: str | None = None


class Service:
    """One daemon on one host."""

    def __init__(self, files: layout.Layout, name: str, kind: Kind, host: Host) -> None:
        self.files = files
        self.name = name
        self.host = host
        self.node = host.number if isinstance(host, Node) else None
        self.label = layout.label(name, self.node)
        self.log_path = files.log(name, self.node)
        self.kind = kind
        self._record = processes.Record(files.record(self.label))
        self._log_start = 0

    @property
    def pid(self) -> int | None:
        return self._record.pid

    def is_running(self) -> bool:
        return self.pid is not None

    def start(self, wait: bool = True) -> None:
        """Start it unless it runs, and wait until it serves."""
        if not self.is_running():
            self.log_path.touch()
            self._log_start = self.log_path.stat().st_size
            env = {
                "TMPDIR": str(self.files.root / "tmp"),
                # Neutron takes several times as long to start without bytecode.
                "PYTHONDONTWRITEBYTECODE": "",
                **self.kind.env(self),
            }
            self._record.write(self._spawn(env))
        if wait:
            processes.wait_for(f"{self.label}; see {self.log_path}", self.poll)

    def _spawn(self, env: Mapping[str, str]) -> int:
        argv = self.kind.argv(self)
        if self.kind.listen is None:
            return self.host.spawn(argv, self.log_path, env)
        with self.kind.listen(self.files) as listener:
            fd = listener.fileno()
            return self.host.spawn([*argv, str(fd)], self.log_path, env, [fd])

    def poll(self) -> bool:
        """Whether it has finished starting. Raises if it died instead."""
        if not self.is_running():
            raise LabError(f"{self.label} ended while starting. {self.last_words()}")
        if not self.kind.is_ready(self):
            return False
        self.kind.when_ready(self)
        return True

    def stop(self) -> None:
        self._record.end(_GRACE)

    def kill(self) -> None:
        self._record.end(0)

    def restart(self) -> None:
        self.stop()
        self.start()

    def output(self) -> str:
        """What it has logged since this object started it."""
        with self.log_path.open("rb") as log:
            log.seek(self._log_start)
            return log.read().decode(errors="replace")

    def last_words(self) -> str:
        """Its log's end, after its first errors, which tend to name the cause."""
        lines = self.output().splitlines()
        errors = [line for line in lines[:-25] if "ERROR" in line][:3]
        return "\n".join(["It said:", *errors, "...", *lines[-25:]])


def uwsgi(
    module: str, port: int, workers: int, threads: int = 1
) -> Callable[[Service], Argv]:
    return lambda service: [
        layout.SCRIPTS / "pyuwsgi",
        f"--module={module}:application",
        f"--http-socket={layout.CONTROL_ADDRESS}:{port}",
        f"--processes={workers}",
        f"--threads={threads}",
        "--master",
        "--lazy-apps",
        "--need-app",
        "--enable-threads",
        "--die-on-term",
        "--worker-reload-mercy=3",
        "--buffer-size=65535",
        "--socket-timeout=60",
        "--add-header=Connection: close",
    ]


def serves(port: int, workers: int) -> Callable[[Service], bool]:
    def is_ready(service: Service) -> bool:
        if service.output().count(WSGI_READY) < workers:
            return False
        connection = http.client.HTTPConnection(layout.CONTROL_ADDRESS, port, 30)
        try:
            with service.host.network():
                connection.connect()
            connection.request("GET", "/")
            return connection.getresponse().status < 400
        except (OSError, http.client.HTTPException):
            return False
        finally:
            connection.close()

    return is_ready


def logs(text: str) -> Callable[[Service], bool]:
    return lambda service: text in service.output()


def answers(*argv: str) -> Callable[[Service], bool]:
    return lambda service: service.host.run(argv, cwd="/").returncode == 0


def start_all(
    services: Iterable[Service], when_ready: Callable[[Service], None]
) -> None:
    """Start each service as soon as those that it needs are ready."""
    waiting = list(services)
    starting: list[Service] = []

    def is_blocked(service: Service) -> bool:
        return any(
            other.name in service.kind.needs and other.node in (None, service.node)
            for other in waiting + starting
        )

    def advance() -> bool:
        for service in [s for s in waiting if not is_blocked(s)]:
            service.start(wait=False)
            waiting.remove(service)
            starting.append(service)
        ready = [service for service in starting if service.poll()]
        for service in ready:
            starting.remove(service)
            when_ready(service)
        return bool(ready)

    while waiting or starting:
        if not processes.holds_within(processes.patience(), advance):
            raise LabError(
                f"waited {processes.patience()} s for {starting[0].label}. "
                + starting[0].last_words()
            )
