"""The configuration of Nova and of what it needs."""

import sysconfig
import uuid
from pathlib import Path

from flowtap.lab import layout, users
from flowtap.lab.layout import Layout
from flowtap.lab.options import Config

#: Each service's port, and the rest of its URL, by its type in the catalog.
ENDPOINTS = {"compute": (8774, "/v2.1"), "placement": (8778, ""), "image": (9292, "")}

#: A migration needs one path on all nodes. Each has a /run of its own.
INSTANCES = "/run/instances"
SHIPPED = Path(sysconfig.get_path("data"), "etc")
_LOGIN = {"auth_type": "password", **users.credentials("service")}
_HELPERS = ("nova_sys_admin", "vif_plug_ovs_privileged")


def url(kind: str) -> str:
    port, path = ENDPOINTS[kind]
    return f"http://{layout.CONTROL_ADDRESS}:{port}{path}"


def home(files: Layout, node: int | None = None) -> Path:
    return (files.root if node is None else files.node(node)) / "nova"


def _common(kind: str) -> Config:
    return {
        "DEFAULT": {"transport_url": layout.TRANSPORT_URL, "use_stderr": True},
        "oslo_concurrency": {"lock_path": "/run/lock"},
        "keystone_authtoken": {
            **_LOGIN,
            "www_authenticate_uri": layout.KEYSTONE_URL,
            "interface": "public",
            "service_type": kind,
        },
    }


def neutron() -> Config:
    return {
        "DEFAULT": {
            "notify_nova_on_port_status_changes": True,
            "notify_nova_on_port_data_changes": True,
            "send_events_interval": 1,
        },
        "nova": _LOGIN,
    }


def placement(files: Layout) -> list[Config]:
    database = {"connection": files.database_url("placement")}
    return [_common("placement"), {"placement_database": database}]


def glance(files: Layout) -> list[Config]:
    stores = ("files", "os_glance_staging_store", "os_glance_tasks_store")
    return [
        _common("image"),
        {
            "DEFAULT": {"enabled_backends": "files:file"},
            "database": {"connection": files.database_url("glance")},
            "glance_store": {"default_backend": "files"},
            "paste_deploy": {
                "flavor": "keystone",
                "config_file": SHIPPED / "glance/glance-api-paste.ini",
            },
            **{s: {"filesystem_store_datadir": home(files) / s} for s in stores},
        },
    ]


def _nova(files: Layout, node: int | None) -> list[Config]:
    return [
        _common("compute"),
        {
            "DEFAULT": {
                "state_path": home(files, node),
                "graceful_shutdown_timeout": 5,
            },
            "neutron": _LOGIN,
            "placement": _LOGIN,
            "vnc": {"enabled": False},
        },
    ]


def control(files: Layout) -> list[Config]:
    return [
        *_nova(files, None),
        {
            "DEFAULT": {"my_ip": layout.CONTROL_ADDRESS},
            "api_database": {"connection": files.database_url("nova_api")},
            "database": {"connection": files.database_url("nova")},
            "conductor": {"workers": 1},
            "scheduler": {"workers": 1},
        },
    ]


def compute(files: Layout, node: int, backend: str) -> list[Config]:
    address = layout.management_address(node)
    helper = f"privsep-helper --config-file {files.config('nova', node)}"
    return [
        *_nova(files, node),
        {
            "DEFAULT": {
                "host": layout.host_name(node),
                "my_ip": address,
                "instances_path": INSTANCES,
                "compute_driver": "libvirt.LibvirtDriver",
            },
            # Under ML2/OVS, the target has no device to wire until the guest moves.
            "compute": {"live_migration_wait_for_vif_plug": backend == "ovn"},
            "libvirt": {
                "virt_type": "qemu",
                # Debian's Suricata needs SSE 4.2.
                "cpu_mode": "custom",
                "cpu_models": "Nehalem",
                "live_migration_scheme": "tcp",
                "live_migration_inbound_addr": address,
            },
            # It would take the guests' kernel for a disk with a bad partition table.
            "workarounds": {"disable_deep_image_inspection": True},
            "os_vif_ovs": {"ovsdb_connection": f"unix:{files.node(node)}/db.sock"},
            **{name: {"helper_command": helper} for name in _HELPERS},
        },
    ]


def libvirt(node: int) -> dict[str, str]:
    """The files of ``/etc/libvirt``. Only the lab can reach the daemon's address."""
    return {
        "libvirtd.conf": (
            "listen_tls = 0\nlisten_tcp = 1\n"
            f'listen_addr = "{layout.management_address(node)}"\n'
            'auth_tcp = "none"\nauth_unix_rw = "none"\nauth_unix_ro = "none"\n'
            # Otherwise it would take the other nodes for itself.
            f'host_uuid = "{uuid.uuid4()}"\nlog_outputs = "2:stderr"\n'
        ),
        # It must make no cgroup of the machine's, and stay in the lab's namespaces.
        "qemu.conf": (
            'user = "root"\ngroup = "root"\nsecurity_driver = "none"\n'
            "cgroup_controllers = []\nnamespaces = []\nremember_owner = 0\n"
            'stdio_handler = "file"\n'
        ),
    }
