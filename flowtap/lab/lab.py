"""A whole lab: bring it up, reach its parts, take it down."""

import contextlib
import functools
import importlib.metadata
import importlib.util
import os
import shutil
import subprocess
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pymysql

from flowtap.lab import (
    config,
    guest,
    heat,
    horizon,
    host,
    layout,
    neighbours,
    ovn,
    processes,
    remote,
    schema,
    users,
)
from flowtap.lab.daemon import Service, start_all
from flowtap.lab.edge.frontier import Frontier
from flowtap.lab.errors import LabError
from flowtap.lab.fabric import MANAGEMENT, Fabric
from flowtap.lab.host import Argv, Host
from flowtap.lab.kubernetes import cgroups, cluster
from flowtap.lab.kubernetes import config as kubernetes_config
from flowtap.lab.kubernetes import plan as kubernetes_plan
from flowtap.lab.kubernetes import services as kubernetes_services
from flowtap.lab.node import Node
from flowtap.lab.nova import config as nova_config
from flowtap.lab.nova import setup as nova
from flowtap.lab.options import Options
from flowtap.lab.remote_node import RemoteNode
from flowtap.lab.services import KINDS
from flowtap.lab.vm import Vm, VmSpec, wait_until_active

if TYPE_CHECKING:
    from openstack.connection import Connection

    from flowtap.lab.api import Rest

_PROGRAMS = ("ip", "tc", "ethtool", "mariadbd", "rabbitmq-server", "ovs-vswitchd")
_MODULES = ("neutron", "keystone", "pyuwsgi")


class Lab:
    """A handle on the lab of that name. All state is in files, none in the handle."""

    def __init__(self, name: str | None = None) -> None:
        name = name or os.environ.get("FLOWTAP_LAB") or "default"
        self.name = layout.check_name("lab", name)
        self.files = layout.Layout(layout.ROOT / name)
        self.control = Host(self.files, "control")
        self.fabric = Fabric(self.files)

    def is_up(self) -> bool:
        return self.files.ready.exists() and self.control.exists()

    @property
    def options(self) -> Options:
        try:
            return Options.from_json(self.files.options.read_text())
        except FileNotFoundError:
            raise LabError(
                f"lab {self.name} is not up; run 'flowtap-lab up', "
                "or choose another with FLOWTAP_LAB"
            ) from None

    def up(
        self,
        options: Options | None = None,
        progress: Callable[[str], None] = lambda message: None,
    ) -> None:
        """Bring the lab up, or else leave nothing behind."""
        options = options or Options()
        _check_machine(options)
        _check_neighbours(options)
        if "nova" in options.features:
            nova.check_machine()
        if "heat" in options.features:
            heat.check_machine()
        if "kubernetes" in options.features:
            cluster.check_machine()
        try:
            self.files.root.mkdir(parents=True)
        except FileExistsError:
            state = "is up" if self.is_up() else "is starting, or has crashed"
            raise LabError(
                f"lab {self.name} {state}; run 'flowtap-lab down' first, "
                "or choose another name with FLOWTAP_LAB"
            ) from None
        try:
            self._build(options, progress)
        except BaseException:
            self.down()
            raise

    def _build(self, options: Options, progress: Callable[[str], None]) -> None:
        for name in ("etc", "log", "pids", "tmp", "vms"):
            (self.files.root / name).mkdir()
        self.files.options.write_text(options.to_json())
        host.pin_membership(self.files)
        self.fabric.build()
        self.control.boot()
        self.attach(self.control, MANAGEMENT, f"{layout.CONTROL_ADDRESS}/24")
        if has_cluster := "kubernetes" in options.features:
            kubernetes_config.write_all(self.files)
        if options.has_openstack:
            self._build_cloud(options, progress)
        else:
            start_all(self.services(), lambda each: progress(f"{each.label} is ready"))
        if has_cluster:
            cluster.Cluster(self).build()
            progress("the Kubernetes nodes and their DNS are ready")
        self.files.ready.touch()

    def _build_cloud(self, options: Options, progress: Callable[[str], None]) -> None:
        if options.datapath == "system" and (launcher := remote.launcher()):
            remote.boot(self.files, self.fabric, launcher)
            progress("the QEMU guest is ready")
        config.write_all(self.files, options)
        for node in self.nodes():
            node.build()
        progress("namespaces and links are ready")
        catalog = {"network": layout.NEUTRON_URL}
        if has_nova := "nova" in options.features:
            nova.write_files(self.files, options)
            catalog |= {kind: nova_config.url(kind) for kind in nova_config.ENDPOINTS}
        if has_heat := "heat" in options.features:
            heat.write_files(self.files)
            catalog["orchestration"] = heat.URL

        def when_ready(service: Service) -> None:
            if service.name == "keystone":
                from flowtap.lab import api

                api.populate_keystone(self.control, catalog)
            progress(f"{service.label} is ready")

        self.service("rabbitmq").start(wait=False)
        mariadb = self.service("mariadb")
        schema.restore(mariadb, progress)
        mariadb.start()
        if "plugin" not in options.without:
            schema.migrate(mariadb, "networking-flowtap")
        for neighbour in neighbours.among(options.features):
            if neighbour.project:
                schema.migrate(mariadb, neighbour.project)
        if has_nova:
            nova.create_schemas(self.files, self.control, self.sql)
        if has_heat:
            heat.create_schema(self.files, self.control, self.sql)
        start_all(self.services(), when_ready)
        processes.wait_for("the agents to register", self._have_agents_registered)
        if has_nova:
            nova.open_for_use(self.files, options, self.control, self.connect())
        if "edge" in options.features:
            Frontier(self).build()
            progress("the edge is ready")

    def _have_agents_registered(self) -> bool:
        options = self.options
        names = (
            ("ovn-controller",) if options.backend == "ovn" else ("agent", "dhcp", "l3")
        )
        expected = sum(service.name in names for service in self.services())
        agents = self.neutron("GET", "/agents")["agents"]
        if sum(agent["alive"] for agent in agents) < expected:
            return False
        if options.backend == "ovs" or options.without:
            return True
        return len(self.sql("SELECT host FROM flowtap_nodes")) == options.nodes

    def down(self) -> None:
        """Remove every trace of the lab, in whatever state it is."""
        self.__dict__.pop("neutron", None)
        if not self.files.root.exists():
            return
        self.files.ready.unlink(missing_ok=True)
        host.kill_membership(self.files)
        cgroups.remove(self.files)
        shutil.rmtree(self.files.root)
        with contextlib.suppress(OSError):  # Other labs may be in it.
            layout.ROOT.rmdir()

    def connect(self, user: str = "admin") -> "Connection":
        """An openstacksdk connection that any thread of this process can use."""
        from openstack.connection import Connection

        from flowtap.lab import api

        login = api.log_in(self.control, user)
        return Connection(session=login, region_name=layout.REGION)

    @functools.cached_property
    def neutron(self) -> "Rest":
        """Calls Neutron as Nova would, with the service role."""
        from flowtap.lab import api

        login = api.log_in(self.control, "service")
        return api.Rest(login, f"{layout.NEUTRON_URL}/v2.0")

    def shell(self, user: str = "admin") -> Host:
        """The control host, with that user's ``OS_*`` variables, and kubectl's."""
        variables = users.variables(user)
        if "kubernetes" in self.options.features:
            variables |= kubernetes_plan.variables(self.files)
        return Host(self.files, "control", variables)

    def run(
        self, argv: Argv, user: str = "admin", **kwargs: Any
    ) -> subprocess.CompletedProcess[Any]:
        return self.shell(user).run(argv, **kwargs)

    def popen(
        self, argv: Argv, user: str = "admin", **kwargs: Any
    ) -> subprocess.Popen[Any]:
        return self.shell(user).popen(argv, **kwargs)

    def database(self) -> Any:
        """A connection to Neutron's database, which commits every statement."""
        return pymysql.connect(
            unix_socket=str(self.files.database_socket),
            user="root",
            database="neutron",
            autocommit=True,
        )

    def sql(self, query: str, args: Any = None) -> list[tuple[Any, ...]]:
        """Run one statement on Neutron's database, and commit."""
        with self.database() as connection:
            cursor = connection.cursor()
            cursor.execute(query, args or None)
            return list(cursor.fetchall())

    def node(self, number: int) -> Node:
        kind = RemoteNode if remote.is_used_by(self.files) else Node
        return kind(self.files, self.options, number)

    def nodes(self) -> list[Node]:
        return [self.node(number) for number in self.options.numbers]

    def service(self, name: str, node: int | Node | None = None) -> Service:
        """``node`` may be left out for a service that runs in one place only."""
        if name not in KINDS:
            raise LabError(f"unknown service {name!r}; choose from {', '.join(KINDS)}")
        if machine := KINDS[name].machine:
            if not Host(self.files, machine).exists():
                raise LabError(f"lab {self.name} was brought up without {name}")
            return Service(self.files, name, KINDS[name], Host(self.files, machine))
        places = self._places(name)
        number = node.number if isinstance(node, Node) else node
        if not places:
            raise LabError(f"lab {self.name} was brought up without {name}")
        if number is None and len(places) == 1:
            number = places[0]
        if number not in places:
            if places == [None]:
                raise LabError(f"{name} runs on the control host; name no node")
            numbers = ", ".join(map(str, places))
            raise LabError(f"{name} needs a node, one of: {numbers}")
        if number is not None:
            return Service(self.files, name, KINDS[name], self.node(number))
        return Service(self.files, name, KINDS[name], self.control)

    def services(self) -> list[Service]:
        return [
            self.service(name, node)
            for name, kind in KINDS.items()
            if not kind.on_request
            or name in self.options.features
            or self.files.record(name).exists()
            if not kind.machine or Host(self.files, kind.machine).exists()
            for node in self._places(name)
        ]

    def _places(self, name: str) -> list[int | None]:
        if self.options.has_openstack or name in kubernetes_services.KINDS:
            return list(KINDS[name].nodes(self.options))
        return []

    def horizon_url(self) -> str:
        """Where Horizon is, on the machine's own loopback. Starts it unless it runs."""
        self.service("horizon").start()
        return horizon.url(self.files)

    def log_path(self, service: str, node: int | Node | None = None) -> Path:
        return self.service(service, node).log_path

    def create_vm(
        self,
        name: str,
        port_id: str,
        node: int = 1,
        dhcp: bool = False,
        wait: bool = True,
    ) -> Vm:
        return self.create_vms([VmSpec(name, port_id, node, dhcp)], wait)[0]

    def create_vms(
        self, specs: Iterable[tuple[Any, ...] | Mapping[str, Any]], wait: bool = True
    ) -> list[Vm]:
        """Plug all, then wait once; or make none.

        Each spec holds the arguments of ``create_vm``, as a tuple or a dict. A VM
        that uses DHCP asks for its lease after the wait, so not without one.
        """
        vms = []
        with contextlib.ExitStack() as undo:
            for item in specs:
                spec = VmSpec(**item) if isinstance(item, Mapping) else VmSpec(*item)
                vm = Vm(self, spec.name)
                vm.create(spec)
                undo.callback(vm.delete)
                vms.append(vm)
            if wait:
                wait_until_active(self, vms)
                for vm in vms:
                    vm.request_lease()
            undo.pop_all()
        return vms

    def vm(self, name: str) -> Vm:
        names = [vm.name for vm in self.vms()]
        if name not in names:
            raise LabError(
                f"lab {self.name} has no VM {name!r}; "
                f"it has {', '.join(names) or 'none'}"
            )
        return Vm(self, name)

    def vms(self) -> list[Vm]:
        return [Vm(self, path.stem) for path in sorted(self.files.vms.glob("*.json"))]

    def create_outside_host(
        self, name: str, address: str, physnet: str = layout.FLAT_PHYSNET
    ) -> Host:
        """A machine that Neutron does not know, on a physical network, untagged.

        ``address`` has a prefix length. The host's ``destroy`` removes it.
        """
        machine = Host(self.files, f"outside-{layout.check_name('host', name)}")
        if physnet not in layout.PHYSNETS:
            raise LabError(f"unknown physical network {physnet!r}")
        if machine.exists():
            raise LabError(f"outside host {name} exists; choose another name")
        cidr = guest.parse_address(address).cidr
        machine.boot()
        self.attach(machine, physnet, cidr)
        return machine

    def attach(
        self, machine: Host, segment: str, *cidrs: str, device: str = "eth0"
    ) -> None:
        end = f"{'host' if device == 'eth0' else device}-{machine.pid}"
        self.fabric.cable(end, machine, device, self.options.mtu)
        self.fabric.attach(end, segment)
        guest.bring_up(machine, device, map(guest.Address, cidrs))


def _check_machine(options: Options) -> None:
    if os.geteuid():
        raise LabError("the lab makes network namespaces, so it needs root; use sudo")
    if not options.has_openstack:
        return
    path = ovn.variables()["PATH"]
    programs = [*_PROGRAMS, *(ovn.PROGRAMS if options.backend == "ovn" else ())]
    programs += ["bird"] * ("edge" in options.features)
    missing = [name for name in programs if not shutil.which(name, path=path)]
    missing += [name for name in _MODULES if not importlib.util.find_spec(name)]
    if missing:
        raise LabError(f"missing {', '.join(missing)}; run 'sudo tools/bootstrap'")


def _check_neighbours(options: Options) -> None:
    for project in filter(
        None, (n.project for n in neighbours.among(options.features))
    ):
        try:
            importlib.metadata.distribution(project)
        except importlib.metadata.PackageNotFoundError:
            raise LabError(
                f"{project} is not installed; in the checkout, run "
                f"'{layout.SCRIPTS}/pip install -c constraints.txt {project}'"
            ) from None
