"""What an operator does to bring Nova into a cloud, before and after it starts."""

import importlib.util
import shutil
from collections.abc import Callable
from typing import Any

from flowtap.lab import layout, processes
from flowtap.lab.errors import LabError
from flowtap.lab.host import Host, environment
from flowtap.lab.ini import write
from flowtap.lab.layout import Layout
from flowtap.lab.nova import config, image
from flowtap.lab.options import Options

FLAVOR = "tiny"

_DATABASES = ("glance", "nova", "nova_api", "nova_cell0", "placement")


def check_machine() -> None:
    path = environment()["PATH"]
    missing = [
        n for n in ("libvirtd", "virsh", "qemu-img") if not shutil.which(n, path=path)
    ]
    modules = ("glance", "libvirt", "nova", "placement")
    missing += [name for name in modules if not importlib.util.find_spec(name)]
    if missing:
        raise LabError(f"missing {', '.join(missing)}; run 'sudo tools/nova --prepare'")
    image.check_kernel()


def write_files(files: Layout, options: Options) -> None:
    config.home(files).mkdir()
    write(files.config("nova"), *config.control(files))
    write(files.config("placement"), *config.placement(files))
    write(files.config("glance-api"), *config.glance(files))
    (files.config("nova").parent / "glance-api-paste.ini").touch()
    for node in options.numbers:
        write(files.config("nova", node), *config.compute(files, node, options.backend))
        home = config.home(files, node)
        for directory in ("instances", "libvirt/etc"):
            (home / directory).mkdir(parents=True)
        for name, text in config.libvirt(node).items():
            (home / "libvirt/etc" / name).write_text(text)


def create_schemas(files: Layout, control: Host, sql: Callable[[str], object]) -> None:
    for name in _DATABASES:
        sql(f"CREATE DATABASE {name} CHARACTER SET utf8")
    cell0 = files.database_url("nova_cell0")
    for name, *words in (
        ("placement", "db", "sync"),
        ("glance-api", "db_sync"),
        ("nova", "api_db", "sync"),
        ("nova", "cell_v2", "map_cell0", "--database_connection", cell0),
        ("nova", "cell_v2", "create_cell"),
        ("nova", "db", "sync"),
    ):
        program = f"{name.removesuffix('-api')}-manage"
        control.check([program, "--config-file", files.config(name), *words])


def open_for_use(files: Layout, options: Options, control: Host, admin: Any) -> None:
    """``admin`` is an openstacksdk connection."""
    image.upload_small(admin.image)
    admin.compute.create_flavor(name=FLAVOR, ram=192, vcpus=1, disk=1)
    hosts = {layout.host_name(node) for node in options.numbers}

    def all_offer_room() -> bool:
        found = admin.placement.get(
            "/allocation_candidates?resources=VCPU:1", microversion="1.10"
        )
        return len(found.json()["allocation_requests"]) == len(hosts)

    processes.wait_for("the hypervisors to register", all_offer_room)
    manage = ["nova-manage", "--config-file", str(files.config("nova"))]
    control.check([*manage, "cell_v2", "discover_hosts"])
