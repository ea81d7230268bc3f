"""Where things are in a lab: its files, addresses and ports."""

import dataclasses
import re
import sysconfig
from pathlib import Path

from flowtap.lab.errors import LabError

ROOT = Path("/run/flowtap-lab")
CACHE = Path("/var/cache/flowtap-lab")
SCRIPTS = Path(sysconfig.get_path("scripts"))

# 198.18.0.0/15 is reserved for test networks, so no tenant's range collides.
CONTROL_ADDRESS = "198.18.0.1"
AMQP_PORT = 5672
KEYSTONE_PORT = 5000
NEUTRON_PORT = 9696
KEYSTONE_URL = f"http://{CONTROL_ADDRESS}:{KEYSTONE_PORT}/v3"
NEUTRON_URL = f"http://{CONTROL_ADDRESS}:{NEUTRON_PORT}"
REGION = "RegionOne"
# No secret: only Horizon listens outside the lab's namespaces, and it has its own.
PASSWORD = "flowtap-lab"
TRANSPORT_URL = f"rabbit://lab:{PASSWORD}@{CONTROL_ADDRESS}:{AMQP_PORT}/"

VLAN_PHYSNET = "physnet1"
FLAT_PHYSNET = "physnet2"
PHYSNETS = (VLAN_PHYSNET, FLAT_PHYSNET)

# With this length the longest Unix socket path stays under the limit of 107.
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,39}")


def check_name(what: str, name: str) -> str:
    if not _NAME.fullmatch(name):
        raise LabError(
            f"{name!r} cannot name a {what}; use up to 40 letters, digits, "
            "'.', '_' or '-', starting with a letter or digit"
        )
    return name


def host_name(node: int) -> str:
    return f"node{node}"


def management_address(node: int) -> str:
    return f"198.18.0.{10 + node}"


def tunnel_address(node: int) -> str:
    return f"198.19.0.{10 + node}"


def tunnel_mac(node: int) -> str:
    return f"02:00:c6:13:00:{10 + node:02x}"


@dataclasses.dataclass(frozen=True)
class Layout:
    """The files of one lab, all under one directory."""

    root: Path

    @property
    def options(self) -> Path:
        return self.root / "options.json"

    @property
    def ready(self) -> Path:
        """Exists once ``up`` has finished."""
        return self.root / "ready"

    @property
    def database(self) -> Path:
        return self.root / "mariadb" / "data"

    @property
    def database_socket(self) -> Path:
        return self.root / "mariadb" / "socket"

    def database_url(self, name: str) -> str:
        return (
            f"mysql+pymysql://root@localhost/{name}?unix_socket={self.database_socket}"
        )

    @property
    def keystone(self) -> Path:
        return self.root / "keystone"

    @property
    def horizon(self) -> Path:
        return self.root / "horizon"

    @property
    def rabbitmq(self) -> Path:
        return self.root / "rabbitmq"

    @property
    def vms(self) -> Path:
        return self.root / "vms"

    def node(self, number: int) -> Path:
        """The node's OVS_RUNDIR, which also holds its agents' state."""
        return self.root / host_name(number)

    def config(self, service: str, node: int | None = None) -> Path:
        return self.root / "etc" / f"{label(service, node)}.conf"

    def log(self, service: str, node: int | None = None) -> Path:
        return self.root / "log" / f"{label(service, node)}.log"

    def record(self, name: str) -> Path:
        """Names the process that is a service or that holds a host's namespaces."""
        return self.root / "pids" / name


def label(service: str, node: int | None) -> str:
    return service if node is None else f"{host_name(node)}-{service}"
