"""The daemons of Nova and of what it needs."""

import sys
from collections.abc import Iterable, Mapping

from flowtap.lab import daemon, layout
from flowtap.lab.daemon import Kind, Service
from flowtap.lab.host import Argv
from flowtap.lab.nova import config, hotplug
from flowtap.lab.options import Options

# libvirtd has these paths built in, so each node's gets a view of its own.
_LIBVIRTD = f"""
ln -sfn "$0/../instances" {config.INSTANCES}
for place in etc var/cache var/lib var/log; do
    mkdir -p "$0/$place" "/$place/libvirt"
    mount -n --bind "$0/$place" "/$place/libvirt"
done
# It looks its default user up before it reads that it is to use another.
for name in passwd group; do
    {{ cat "/etc/$name"; sed -n 's/^root:/libvirt-qemu:/p' "/etc/$name"; }} >"$0/$name"
    mount -n --bind "$0/$name" "/etc/$name"
done
exec libvirtd --listen
"""


def _control(options: Options) -> Iterable[int | None]:
    return [None] if "nova" in options.features else []


def _nodes(options: Options) -> Iterable[int]:
    return options.numbers if "nova" in options.features else []


def _environment(service: Service) -> Mapping[str, str]:
    etc = str(service.files.config("nova").parent)
    return {
        f"OS_{name}_CONFIG_DIR": etc for name in ("GLANCE", "NOVA", "PLACEMENT")
    } | {"OS_NOVA_CONFIG_FILES": f"{config.SHIPPED}/nova/api-paste.ini;nova.conf"}


def _api(module: str, kind: str, *needs: str) -> Kind:
    port, _ = config.ENDPOINTS[kind]
    return Kind(
        daemon.uwsgi(module, port, workers=1, threads=4),
        daemon.serves(port, workers=1),
        needs=("keystone", *needs),
        nodes=_control,
        env=_environment,
    )


def _program(service: Service) -> Argv:
    path = service.files.config("nova", service.node)
    return [layout.SCRIPTS / service.name, "--config-file", path]


def _libvirtd(service: Service) -> Argv:
    home = config.home(service.files, service.node) / "libvirt"
    return ["unshare", "--mount", "--propagation=slave", "sh", "-ec", _LIBVIRTD, home]


KINDS = {
    "placement": _api("placement.wsgi.api", "placement"),
    "glance": _api("glance.wsgi.api", "image"),
    "nova-api": _api("nova.wsgi.osapi_compute", "compute", "rabbitmq"),
    **{
        f"nova-{name}": Kind(
            _program,
            daemon.logs(f"Starting {name} node"),
            needs=("placement", "rabbitmq"),
            nodes=_control,
        )
        for name in ("conductor", "scheduler")
    },
    "libvirtd": Kind(_libvirtd, daemon.answers("virsh", "version"), nodes=_nodes),
    "hotplug": Kind(
        lambda service: [sys.executable, "-m", hotplug.__name__],
        daemon.logs(hotplug.READY),
        needs=("vswitchd",),
        nodes=lambda options: _nodes(options) if options.datapath == "netdev" else [],
    ),
    "nova-compute": Kind(
        _program,
        daemon.logs("Starting compute node"),
        needs=("libvirtd", "nova-conductor", "vswitchd"),
        nodes=_nodes,
    ),
}
