"""A web shop of three services on three nodes, with VMs for its monitors."""

from pathlib import Path
from typing import Any

from flowtap.lab import processes
from flowtap.lab.lab import Lab
from flowtap.lab.vm import Vm

SERVERS = ("shop", "catalog", "orders")
SENSORS = ("ids-1", "ids-2", "ids-3")

# Each VM's node and tags.
_LAYOUT = {
    "shop": (1, ["web", "public"]),
    "catalog": (2, ["web"]),
    "orders": (3, ["web"]),
    "client": (3, []),
    "waf": (2, ["waf"]),
    **{name: (node, ["ids"]) for node, name in enumerate(SENSORS, 1)},
}

_NGINX = """
daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
    log_format brief '$request_uri';
    access_log access.log brief;
    client_body_temp_path .;
    proxy_temp_path .;
    fastcgi_temp_path .;
    scgi_temp_path .;
    uwsgi_temp_path .;
    server {{
        listen 80;
        location / {{ return 200 'this is {name}\\n'; }}
        {routes}
    }}
}}
"""


class Shop:
    def __init__(self, lab: Lab, directory: Path) -> None:
        self._directory = directory
        ports = _create_ports(lab.connect("demo").network)
        made = lab.create_vms((n, ports[n], node) for n, (node, _) in _LAYOUT.items())
        self.vms: dict[str, Vm] = {vm.name: vm for vm in made}
        self.names = {ip: vm.name for vm in made for ip in vm.ips}
        for name in SERVERS:
            self._serve(name)
        for name in SERVERS:
            self._wait_for(name)

    def _serve(self, name: str) -> None:
        routes = [
            f"location /{other} {{ proxy_pass http://{self.vms[other].ips[0]}; }}"
            for other in SERVERS[1:]
            if name == "shop"
        ]
        home = self._directory / name
        home.mkdir(parents=True)
        config = _NGINX.format(name=name, routes=" ".join(routes))
        (home / "nginx.conf").write_text(config)
        argv = ["nginx", "-p", f"{home}/", "-c", "nginx.conf", "-e", "stderr"]
        self.vms[name].spawn(argv, home / "output.log", {})

    def _wait_for(self, name: str) -> None:
        processes.wait_for(
            f"nginx in {name}; see {self._directory / name}",
            lambda: self.get("/", name) is not None,
        )

    def url(self, path: str, server: str = "shop") -> str:
        return f"http://{self.vms[server].ips[0]}{path}"

    def get(self, path: str, server: str = "shop", seconds: int = 5) -> str | None:
        """Ask from the client's VM. None if there is no answer."""
        curl = ["curl", "--silent", "--fail", "--noproxy", "*", f"-m{seconds}"]
        result = self.vms["client"].run([*curl, self.url(path, server)])
        return None if result.returncode else str(result.stdout).strip()

    def served(self, path: str, server: str = "shop") -> int:
        """How often the server's own log has this request."""
        log = self._directory / server / "access.log"
        return log.read_text().splitlines().count(path)


def _create_ports(api: Any) -> dict[str, str]:
    services = api.create_network(name="services")
    api.create_subnet(
        network_id=services.id, cidr="10.0.0.0/24", ip_version=4, is_dhcp_enabled=False
    )
    # The monitors have no address, and share no network with what they watch.
    monitors = api.create_network(name="monitors", is_port_security_enabled=False)
    http = api.create_security_group(name="http")
    api.create_security_group_rule(
        security_group_id=http.id,
        direction="ingress",
        protocol="tcp",
        port_range_min=80,
        port_range_max=80,
    )
    ports = {}
    for name, (_, tags) in _LAYOUT.items():
        if name in (*SENSORS, "waf"):
            port = api.create_port(name=name, network_id=monitors.id)
        else:
            port = api.create_port(
                name=name, network_id=services.id, security_group_ids=[http.id]
            )
        api.set_tags(port, tags)
        ports[name] = port.id
    return ports
