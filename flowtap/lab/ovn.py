"""What a lab needs to run ML2/OVN: its programs' arguments, and Neutron's options."""

from pathlib import Path

from flowtap.lab import layout, users
from flowtap.lab.host import Argv, Host, environment
from flowtap.lab.options import Config, Options

PROGRAMS = ("ovn-northd", "ovn-controller")

# Where tools/bootstrap puts newer programs, if the distribution's are too old.
_UNPACKED = layout.CACHE / "ovn"
_PORTS = {"nb": 6641, "sb": 6642}
# Loaded machines stall for longer than OVN's usual five seconds.
_PROBE_MS = 120_000


def variables() -> dict[str, str]:
    """By which a host finds the programs of OVN and Open vSwitch, and their schemas."""
    return {
        "PATH": f"{_UNPACKED}/bin:{environment()['PATH']}",
        "OVS_PKGDATADIR": str(_share() / "openvswitch"),
    }


def _share() -> Path:
    return (_UNPACKED if _UNPACKED.exists() else Path("/")) / "usr/share"


def address(database: str) -> str:
    return f"tcp:{layout.CONTROL_ADDRESS}:{_PORTS[database]}"


def database_server(root: Path, database: str) -> Argv:
    script = (
        '[ -e "$0.db" ] || ovsdb-tool create "$0.db" "$1"; '
        'exec ovsdb-server "$0.db" --unixctl="$0.ctl" --remote="$2"'
    )
    return [
        *("sh", "-ec", script, root / f"ovn-{database}"),
        _share() / f"ovn/ovn-{database}.ovsschema",
        f"ptcp:{_PORTS[database]}:{layout.CONTROL_ADDRESS}",
    ]


def northd(root: Path) -> Argv:
    return [
        "ovn-northd",
        *(f"--ovn{database}-db={address(database)}" for database in _PORTS),
        f"--unixctl={root}/ovn-northd.ctl",
    ]


def is_bound(host: Host, port_id: str, chassis_name: str) -> bool:
    """Whether the port is up on that chassis alone. ``host`` has OVN's programs."""

    def find(column: str, table: str, *terms: str) -> str:
        argv = ["ovn-sbctl", f"--db={address('sb')}", "--bare", f"--columns={column}"]
        return host.check([*argv, "find", table, *terms]).strip()

    own = find("_uuid", "Chassis", f"name={chassis_name}")
    settled = f"logical_port={port_id}", "up=true", "additional_chassis=[]"
    return find("chassis", "Port_Binding", *settled) == own


def chassis(options: Options, node: int) -> dict[str, object]:
    """The ``external_ids`` from which ovn-controller takes its settings."""
    return {
        "system-id": layout.host_name(node),
        "hostname": layout.host_name(node),
        "ovn-remote": address("sb"),
        "ovn-remote-probe-interval": _PROBE_MS,
        "ovn-encap-type": "geneve",
        "ovn-encap-ip": layout.tunnel_address(node),
        "ovn-bridge-datapath-type": options.datapath,
        "ovn-bridge-mappings": ",".join(f"{n}:br-{n}" for n in layout.PHYSNETS),
        **({"ovn-cms-options": "enable-chassis-as-gw"} if node == 1 else {}),
    }


def server(options: Options) -> Config:
    """What differs from the server of ML2/OVS."""
    return {
        "DEFAULT": {"router_distributed": False, "dhcp_agent_notification": False},
        "ml2": {
            "type_drivers": "geneve,vlan,flat",
            "project_network_types": "geneve",
            "mechanism_drivers": "ovn",
        },
        "ml2_type_geneve": {"vni_ranges": "1:1000", "max_header_size": 38},
        "ovn": {
            "ovn_nb_connection": address("nb"),
            "ovn_sb_connection": address("sb"),
            "ovsdb_probe_interval": _PROBE_MS,
            "enable_distributed_floating_ip": "dvr" in options.features,
        },
    }


def agent(files: layout.Layout, node: int) -> Config:
    home = files.node(node)
    return {
        "flowtap": {"ovs_rundir": home, "state_path": home / "flowtap-agent"},
        "service_auth": {"auth_type": "password", **users.credentials("service")},
    }
