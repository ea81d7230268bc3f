"""Build the edge's machines in front of a lab's flat network, and remove them."""

import contextlib
import ipaddress
from typing import TYPE_CHECKING, Protocol

from flowtap.lab import guest, ini, layout, processes, users
from flowtap.lab.daemon import Service, start_all
from flowtap.lab.edge import plan, services
from flowtap.lab.edge.plan import BYPASS, GATEWAY, ROUTER, SHARDS, SOURCES
from flowtap.lab.fabric import MANAGEMENT, no_offloads
from flowtap.lab.host import Host
from flowtap.lab.options import Config, Options

if TYPE_CHECKING:
    from openstack.connection import Connection

    from flowtap.client.api import Client

_LENGTHS = {4: 24, 6: 64}


class Cloud(Protocol):
    """What the edge needs of its `Lab`."""

    files: layout.Layout

    @property
    def options(self) -> Options: ...

    def attach(
        self, machine: Host, segment: str, *cidrs: str, device: str = ...
    ) -> None: ...

    def connect(self, user: str) -> "Connection": ...

    def service(self, name: str) -> Service: ...


class Frontier:
    """The network and its edge are both named ``public``. The edge audits at first."""

    def __init__(self, lab: Cloud) -> None:
        self.lab = lab
        names = *plan.MANAGEMENT, plan.INTERNET
        self.hosts = {name: Host(lab.files, name) for name in names}
        self.internet = self.hosts[plan.INTERNET]

    def build(self) -> None:
        try:
            self._cable()
            self._route()
            self._configure()
            self._create_edge()
            start_all(self._services(), lambda service: None)
            processes.wait_for("the edge's routes", self.has_routes)
        except BaseException:
            self.remove()
            raise

    def remove(self) -> None:
        """The network must have no ports of its users left."""
        for name in services.KINDS:
            self.lab.files.record(name).unlink(missing_ok=True)
        for host in self.hosts.values():
            host.destroy()
        operator = self._operator()
        for edge in list(operator.edges(name=plan.NETWORK)):
            operator.delete_edge(edge)
            operator.connection.network.delete_network(edge.network_id)

    def shards_for(self, address: str) -> tuple[str | None, str | None]:
        """Those that the router and the gateway now choose for a public address."""
        found = []
        for side, mark in ((ROUTER, 0), (GATEWAY, SOURCES)):
            route = self.hosts[side].run(
                ["ip", "route", "get", address, "mark", str(mark)]
            )
            chosen = (
                name for name, n in SHARDS.items() if f" wire{n} " in route.stdout
            )
            found.append(next(chosen, None))
        return found[0], found[1]

    def has_routes(self) -> bool:
        """Whether both routers have both IP versions through every shard."""
        show = ["birdc", "-s", services.BIRD_SOCKET, "show", "route", "table"]
        return all(
            f"on wire{number}" in text
            for side in (ROUTER, GATEWAY)
            for version in (4, 6)
            for text in [self.hosts[side].check([*show, f"master{version}"])]
            for number in SHARDS.values()
        )

    def _services(self) -> list[Service]:
        return [self.lab.service(name) for name in services.KINDS]

    def _operator(self) -> "Client":
        from flowtap.client.api import Client

        return Client(self.lab.connect("admin"))

    def _cable(self) -> None:
        for host in self.hosts.values():
            host.boot()
        for name, address in plan.MANAGEMENT.items():
            self.lab.attach(self.hosts[name], MANAGEMENT, f"{address}/24")
        self.lab.attach(
            self.hosts[GATEWAY],
            layout.FLAT_PHYSNET,
            *plan.PUBLIC.values(),
            device="cloud",
        )
        self._link(ROUTER, "uplink", plan.INTERNET, "eth0")
        self._link(ROUTER, f"wire{BYPASS}", GATEWAY, f"wire{BYPASS}")
        for name, number in SHARDS.items():
            self._link(ROUTER, f"wire{number}", name, "outside")
            self._link(GATEWAY, f"wire{number}", name, "inside")
            self.hosts[name].configure(
                "echo 1 > /proc/sys/net/ipv6/conf/all/disable_ipv6",
                *map(no_offloads, ("outside", "inside")),
            )

    def _link(self, one: str, device: str, other: str, peer: str) -> None:
        mtu = self.lab.options.mtu
        self.hosts[one].configure(
            f"ip link add {device} mtu {mtu} type veth"
            f" peer name {peer} mtu {mtu} netns {self.hosts[other].pid}"
        )

    def _route(self) -> None:
        links = (*SHARDS.values(), BYPASS)
        for side in (ROUTER, GATEWAY):
            for link in links:
                ends = (f"{plan.end(side, link, v)}/{n}" for v, n in _LENGTHS.items())
                guest.bring_up(
                    self.hosts[side], f"wire{link}", map(guest.Address, ends)
                )
            commands = [
                "echo 1 > /proc/sys/net/ipv4/ip_forward",
                "echo 1 > /proc/sys/net/ipv6/conf/all/forwarding",
                # A veth takes frames from XDP only while it has this on.
                *(f"ethtool -K wire{link} gro on" for link in SHARDS.values()),
            ]
            for v in (4, 6):
                commands.append(
                    f"ip -{v} rule add pref 1 fwmark {SOURCES} table {SOURCES}"
                )
                # The gateway's marks apply only to what it has no route for.
                first = 40000 if side == GATEWAY else 100
                for link in links:
                    far = plan.end(plan.other(side), link, v)
                    commands += [
                        f"ip -{v} route add default via {far} table {link}",
                        f"ip -{v} rule add pref {first} fwmark {link} table {link}",
                    ]
            self.hosts[side].configure(*commands)
        self.hosts[GATEWAY].check(["nft", plan.by_source()])
        guest.bring_up(
            self.hosts[ROUTER], "uplink", map(guest.Address, plan.UPLINK.values())
        )
        addresses = [
            guest.Address(f"{each[v]}/{length}", plan.UPLINK[v].partition("/")[0])
            for each in (plan.CLIENT, plan.STRANGER)
            for v, length in _LENGTHS.items()
        ]
        guest.bring_up(self.internet, "eth0", addresses)

    def _configure(self) -> None:
        files, routes = self.lab.files, services.STATE / "routes.conf"
        for side in (ROUTER, GATEWAY):
            files.config(services.bird_of(side)).write_text(plan.routers_bird(side))
        for name in SHARDS:
            files.config(services.bird_of(name)).write_text(
                plan.shards_bird(name, routes)
            )
            self.hosts[name].configure(f"mkdir {services.STATE}", f"touch {routes}")
            login = {"auth_type": "password", "interface": "public"}
            ours: Config = {
                "DEFAULT": {"use_stderr": True},
                "edge": {
                    "bird_socket": services.BIRD_SOCKET,
                    "state_path": services.STATE,
                    "flows": 1 << 16,
                    "metrics_port": plan.METRICS_PORT,
                },
                "service_auth": login | users.credentials("service"),
            }
            theirs = {"edge": self.lab.options.config.get("edge", {})}
            ini.write(files.config(name), ours, theirs)

    def _create_edge(self) -> None:
        operator = self._operator()
        api = operator.connection.network
        with contextlib.ExitStack() as undo:
            network = api.create_network(
                name=plan.NETWORK,
                is_router_external=True,
                provider_network_type="flat",
                provider_physical_network=layout.FLAT_PHYSNET,
            )
            undo.callback(api.delete_network, network)
            for gateway in map(ipaddress.ip_interface, plan.PUBLIC.values()):
                api.create_subnet(
                    network_id=network.id,
                    ip_version=gateway.version,
                    cidr=str(gateway.network),
                    gateway_ip=str(gateway.ip),
                    is_dhcp_enabled=False,
                )
            operator.create_edge(name=plan.NETWORK, network_id=network.id)
            undo.pop_all()
