"""The lab's daemons: one table that declares them all."""

import os
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import pymysql

from flowtap.lab import daemon, heat, horizon, layout, ovn
from flowtap.lab.daemon import Kind, Service
from flowtap.lab.edge import services as edge
from flowtap.lab.host import Argv
from flowtap.lab.kubernetes import services as kubernetes
from flowtap.lab.node import Node
from flowtap.lab.nova import services as nova
from flowtap.lab.options import Options

# The one on PATH is a wrapper that uses the machine's own directories.
RABBITMQ_SERVER = "/usr/lib/rabbitmq/bin/rabbitmq-server"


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


def _options(service: Service) -> Options:
    return Options.from_json(service.files.options.read_text())


def _horizon(service: Service) -> Argv:
    options = _options(service)
    home = "/project/networks/" if "plugin" in options.without else "/project/flowtap/"
    return [sys.executable, "-m", horizon.__name__, service.files.root, home]


def _horizon_serves(service: Service) -> bool:
    return daemon.WSGI_READY in service.output() and horizon.shows_login(service.files)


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


def _under(
    backend: str, nodes: Callable[[Options], Iterable[int | None]] = lambda _: [None]
) -> Callable[[Options], Iterable[int | None]]:
    return lambda options: nodes(options) if options.backend == backend else []


def _ovn_database(name: str) -> Kind:
    return Kind(
        lambda service: ovn.database_server(service.files.root, name),
        daemon.answers("ovsdb-client", "--timeout=10", "list-dbs", ovn.address(name)),
        nodes=_under("ovn"),
        env=lambda service: ovn.variables(),
    )


def _agent(service: Service) -> Argv:
    program, *arguments = _neutron("flowtap-agent")(service)
    if _node(service).backend == "ovn":
        return [program, *arguments]
    # Named by its path, since importing it would set oslo.service up in this process.
    launcher = Path(__file__).with_name("switch_agent.py")
    return [sys.executable, "-P", launcher, *arguments]


def _agent_is_ready(service: Service) -> bool:
    is_ovn = _node(service).backend == "ovn"
    text = "FlowTap serves" if is_ovn else "Agent initialized successfully"
    return text in service.output()


def _agent_nodes(options: Options) -> Iterable[int]:
    is_left_out = options.backend == "ovn" and "agent" in options.without
    return [] if is_left_out else options.numbers


def _l3_nodes(options: Options) -> Iterable[int]:
    if "dvr" in options.features:
        return options.numbers
    return [1] if options.routed else []


KINDS = {
    "mariadb": Kind(_mariadb, _mariadb_answers),
    "rabbitmq": Kind(
        lambda service: [RABBITMQ_SERVER],
        daemon.logs("Server startup complete"),
        env=lambda service: rabbitmq_env(service.files.rabbitmq),
    ),
    "keystone": Kind(
        daemon.uwsgi("keystone.wsgi.api", layout.KEYSTONE_PORT, workers=1),
        daemon.serves(layout.KEYSTONE_PORT, workers=1),
        needs=("mariadb",),
        env=lambda service: {"OS_KEYSTONE_CONFIG_DIR": str(service.files.keystone)},
    ),
    "ovn-nb": _ovn_database("nb"),
    "ovn-sb": _ovn_database("sb"),
    "ovn-northd": Kind(
        lambda service: ovn.northd(service.files.root),
        daemon.logs("lock acquired"),
        needs=("ovn-nb", "ovn-sb"),
        env=lambda service: ovn.variables(),
        nodes=_under("ovn"),
    ),
    "neutron-api": Kind(
        daemon.uwsgi("neutron.wsgi.api", layout.NEUTRON_PORT, workers=2),
        daemon.serves(layout.NEUTRON_PORT, workers=2),
        needs=("mariadb", "ovn-northd"),
        env=_neutron_env,
    ),
    "neutron-rpc": Kind(
        _neutron("neutron-rpc-server"),
        _rpc_is_consumed,
        needs=("mariadb", "rabbitmq", "ovn-northd"),
        env=_neutron_env,
    ),
    "neutron-periodic": Kind(
        _neutron("neutron-periodic-workers"),
        daemon.logs("Loading Plugin"),
        needs=("neutron-api", "rabbitmq"),
        env=_neutron_env,
    ),
    "ovn-maintenance": Kind(
        _neutron("neutron-ovn-maintenance-worker"),
        daemon.logs("Loading Plugin"),
        needs=("neutron-api",),
        nodes=_under("ovn"),
        env=_neutron_env,
    ),
    "ftc": Kind(
        lambda service: [
            *(layout.SCRIPTS / "ftc", "serve"),
            *("--config-file", service.files.config("ftc")),
        ],
        daemon.logs("Listening for notifications"),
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
        daemon.answers("ovs-vsctl", "--no-wait", "--timeout=10", "init"),
        nodes=_every_node,
    ),
    "vswitchd": Kind(
        lambda service: _node(service).switch_command(),
        daemon.answers("ovs-appctl", "--timeout=10", "version"),
        needs=("ovsdb-server",),
        nodes=_every_node,
        when_ready=lambda service: _node(service).prepare_switch(),
    ),
    "ovn-controller": Kind(
        lambda service: ["ovn-controller", "--pidfile"],
        daemon.logs("br-int.mgmt: connected"),
        needs=("vswitchd", "ovn-northd"),
        nodes=_under("ovn", _every_node),
    ),
    "agent": Kind(
        _agent,
        _agent_is_ready,
        needs=("vswitchd", "ovn-controller", "neutron-rpc"),
        nodes=_agent_nodes,
    ),
    "dhcp": Kind(
        _neutron("neutron-dhcp-agent"),
        daemon.logs("Synchronizing state complete"),
        needs=("vswitchd", "neutron-rpc"),
        nodes=_under("ovs", lambda options: [1] if "dhcp" in options.features else []),
    ),
    "l3": Kind(
        _neutron("neutron-l3-agent"),
        daemon.logs("L3 agent started"),
        needs=("vswitchd", "neutron-rpc"),
        nodes=_under("ovs", _l3_nodes),
    ),
    **nova.KINDS,
    **heat.KINDS,
    **edge.KINDS,
    **kubernetes.KINDS,
}
