"""The lab's daemons: one table that declares them, and how to start and stop one."""

import dataclasses
import http.client
import os
import socket
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import pymysql

from flowtap.lab import horizon, layout, processes
from flowtap.lab.errors import LabError
from flowtap.lab.host import Argv, Host
from flowtap.lab.node import Node
from flowtap.lab.options import Options

# The one on PATH is a wrapper that uses the machine's own directories.
RABBITMQ_SERVER = "/usr/lib/rabbitmq/bin/rabbitmq-server"

_GRACE = 30
_WSGI_READY = "WSGI app 0 (mountpoint='') ready"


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


class Service:
    """One daemon on one host."""

    def __init__(self, files: layout.Layout, name: str, host: Host) -> None:
        self.files = files
        self.name = name
        self.host = host
        self.node = host.number if isinstance(host, Node) else None
        self.label = layout.label(name, self.node)
        self.log_path = files.log(name, self.node)
        self.kind = KINDS[name]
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


def _mariadb(service: Service) -> Argv:
    return [
        "mariadbd",
        *mariadb_settings(service.files.database),
        f"--socket={service.files.database_socket}",
        f"--bind-address={layout.CONTROL_ADDRESS}",
        "--skip-name-resolve",
        # Only the lab can reach that address, and only root the socket.
        "--skip-grant-tables",
        "--max-connections=500",
        "--character-set-server=utf8",
    ]


def mariadb_settings(datadir: Path) -> list[str]:
    """Small files, and commits that survive a killed server but not a power cut."""
    return [
        "--no-defaults",
        "--user=root",
        f"--datadir={datadir}",
        "--innodb-log-file-size=16M",
        "--innodb-flush-log-at-trx-commit=2",
        "--innodb-use-native-aio=0",
    ]


def _mariadb_answers(service: Service) -> bool:
    try:
        pymysql.connect(
            unix_socket=str(service.files.database_socket), user="root"
        ).close()
    except pymysql.OperationalError:
        return False
    return True


def rabbitmq_env(home: Path) -> Mapping[str, str]:
    return {
        "HOME": str(home),
        "RABBITMQ_NODENAME": "rabbit@localhost",
        "RABBITMQ_CONF_ENV_FILE": os.devnull,
        "RABBITMQ_CONFIG_FILE": f"{home}/rabbitmq.conf",
        "RABBITMQ_ADVANCED_CONFIG_FILE": f"{home}/advanced.config",
        "RABBITMQ_ENABLED_PLUGINS_FILE": f"{home}/plugins",
        "RABBITMQ_MNESIA_BASE": f"{home}/data",
        "RABBITMQ_LOG_BASE": str(home),
        "RABBITMQ_LOGS": "-",
        "ERL_CRASH_DUMP_SECONDS": "0",
        # Erlang's schedulers spin while idle unless told not to.
        "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": (
            "+S 1:1 +sbwt none +sbwtdcpu none +sbwtdio none"
        ),
    }


def _uwsgi(module: str, port: int, workers: int) -> Callable[[Service], Argv]:
    return lambda service: [
        layout.SCRIPTS / "pyuwsgi",
        f"--module={module}:application",
        f"--http-socket={layout.CONTROL_ADDRESS}:{port}",
        f"--processes={workers}",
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


def _serves(port: int, workers: int) -> Callable[[Service], bool]:
    def is_ready(service: Service) -> bool:
        if service.output().count(_WSGI_READY) < workers:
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


def _horizon(service: Service) -> Argv:
    options = Options.from_json(service.files.options.read_text())
    home = "/project/networks/" if "plugin" in options.without else "/project/flowtap/"
    return [sys.executable, "-m", horizon.__name__, service.files.root, home]


def _horizon_serves(service: Service) -> bool:
    return _WSGI_READY in service.output() and horizon.shows_login(service.files)


def _rpc_is_consumed(service: Service) -> bool:
    # An agent's first call would be lost, and time out, if it came any earlier.
    import amqp

    address = f"{layout.CONTROL_ADDRESS}:{layout.AMQP_PORT}"
    try:
        with (
            service.host.network(),
            amqp.Connection(address, "lab", layout.PASSWORD) as connection,
        ):
            channel = connection.channel()
            return all(
                channel.queue_declare(queue, passive=True).consumer_count
                for queue in ("q-plugin", "q-reports-plugin")
            )
    except (OSError, amqp.AMQPError):
        return False


def _logs(text: str) -> Callable[[Service], bool]:
    return lambda service: text in service.output()


def _answers(*argv: str) -> Callable[[Service], bool]:
    return lambda service: service.host.run(argv, cwd="/").returncode == 0


def _neutron(program: str) -> Callable[[Service], Argv]:
    return lambda service: [
        layout.SCRIPTS / program,
        "--config-file",
        service.files.config(service.name if service.node else "neutron", service.node),
    ]


def _neutron_env(service: Service) -> Mapping[str, str]:
    path = service.files.config("neutron")
    return {
        "OS_NEUTRON_CONFIG_DIR": str(path.parent),
        "OS_NEUTRON_CONFIG_FILES": path.name,
    }


def _node(service: Service) -> Node:
    assert isinstance(service.host, Node)
    return service.host


def _every_node(options: Options) -> Iterable[int]:
    return options.numbers


def _l3_nodes(options: Options) -> Iterable[int]:
    if "dvr" in options.features:
        return options.numbers
    return [1] if options.routed else []


KINDS = {
    "mariadb": Kind(_mariadb, _mariadb_answers),
    "rabbitmq": Kind(
        lambda service: [RABBITMQ_SERVER],
        _logs("Server startup complete"),
        env=lambda service: rabbitmq_env(service.files.rabbitmq),
    ),
    "keystone": Kind(
        _uwsgi("keystone.wsgi.api", layout.KEYSTONE_PORT, workers=1),
        _serves(layout.KEYSTONE_PORT, workers=1),
        needs=("mariadb",),
        env=lambda service: {"OS_KEYSTONE_CONFIG_DIR": str(service.files.keystone)},
    ),
    "neutron-api": Kind(
        _uwsgi("neutron.wsgi.api", layout.NEUTRON_PORT, workers=2),
        _serves(layout.NEUTRON_PORT, workers=2),
        needs=("mariadb",),
        env=_neutron_env,
    ),
    "neutron-rpc": Kind(
        _neutron("neutron-rpc-server"),
        _rpc_is_consumed,
        needs=("mariadb", "rabbitmq"),
        env=_neutron_env,
    ),
    "neutron-periodic": Kind(
        _neutron("neutron-periodic-workers"),
        _logs("Loading Plugin"),
        needs=("neutron-api", "rabbitmq"),
        env=_neutron_env,
    ),
    "ftc": Kind(
        lambda service: [
            *(layout.SCRIPTS / "ftc", "serve"),
            *("--config-file", service.files.config("ftc")),
        ],
        _logs("Listening for notifications"),
        # So it starts beside the agents, which take longer.
        needs=("keystone", "neutron-api", "rabbitmq"),
        nodes=lambda options: [] if "plugin" in options.without else [None],
    ),
    "horizon": Kind(_horizon, _horizon_serves, listen=horizon.listen, on_request=True),
    "ovsdb-server": Kind(
        lambda service: [
            "ovsdb-server",
            "--remote=punix:db.sock",
            "--remote=db:Open_vSwitch,Open_vSwitch,manager_options",
            "--pidfile",
        ],
        _answers("ovs-vsctl", "--no-wait", "--timeout=10", "init"),
        nodes=_every_node,
    ),
    "vswitchd": Kind(
        lambda service: _node(service).switch_command(),
        _answers("ovs-appctl", "--timeout=10", "version"),
        needs=("ovsdb-server",),
        nodes=_every_node,
        when_ready=lambda service: _node(service).prepare_switch(),
    ),
    "agent": Kind(
        _neutron("neutron-openvswitch-agent"),
        _logs("Agent initialized successfully"),
        needs=("vswitchd", "neutron-rpc"),
        nodes=_every_node,
    ),
    "dhcp": Kind(
        _neutron("neutron-dhcp-agent"),
        _logs("Synchronizing state complete"),
        needs=("vswitchd", "neutron-rpc"),
        nodes=lambda options: [1] if "dhcp" in options.features else [],
    ),
    "l3": Kind(
        _neutron("neutron-l3-agent"),
        _logs("L3 agent started"),
        needs=("vswitchd", "neutron-rpc"),
        nodes=_l3_nodes,
    ),
}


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
