"""The story of a web shop: its requests are copied to an IDS, and pass a WAF."""

from pathlib import Path

from flowtap.lab import processes
from flowtap.lab.demo.engines import Engine, InlineSuricata, Suricata, Zeek
from flowtap.lab.demo.shop import SENSORS, Shop
from flowtap.lab.demo.telling import heading, require, say, show, store_policy
from flowtap.lab.lab import Lab

ENGINES: dict[str, type[Engine]] = {"zeek": Zeek, "suricata": Suricata}

ATTACK = "/catalog?id=1+UNION+SELECT+password+FROM+users"
# Each path, and the servers that a request for it passes.
_VISITS = {
    "/": ["shop"],
    "/catalog?id=7": ["shop", "catalog"],
    "/orders/42": ["shop", "orders"],
}


class Story:
    def __init__(self, lab: Lab, policies: Path, engine: str) -> None:
        self._lab = lab
        self._policies = policies
        self.directory = lab.files.root / "demo"
        heading("Starting three web servers, a client and the monitors in VMs")
        self.shop = shop = Shop(lab, self.directory)
        self._sensors = [
            ENGINES[engine](shop.vms[name], self.directory / name) for name in SENSORS
        ]
        self._waf = InlineSuricata(shop.vms["waf"], self.directory / "waf")
        for monitor in (*self._sensors, self._waf):
            monitor.start()
        for monitor in (*self._sensors, self._waf):
            monitor.wait()
        for vm in shop.vms.values():
            say(f"{vm.name:<8} node {vm.node}  {' '.join(vm.ips) or 'no address'}")

    def _run(self, user: str, *argv: str) -> None:
        show(self._lab, user, self._policies.parent, *argv)

    def _apply(self, user: str, policy: str, *options: str) -> None:
        path = f"{self._policies.name}/{policy}"
        self._run(user, "ftc", "apply", "--wait", *options, path)

    def watch(self) -> None:
        heading("Forward: each server's HTTP is copied to the IDS on its node")
        self._apply("admin", "ids-per-node.dl", "--project", "demo")
        for path, servers in _VISITS.items():
            answer = self.shop.get(path)
            require(answer == f"this is {servers[-1]}", f"{path} would be answered")

        def logged() -> list[tuple[str, str]]:
            requests = (r for sensor in self._sensors for r in sensor.requests())
            return sorted((r.uri, self.shop.names[r.server]) for r in requests)

        wanted = sorted((p, name) for p, servers in _VISITS.items() for name in servers)
        processes.holds_within(processes.patience(), lambda: logged() == wanted)
        heading(f"The requests that {self._sensors[0].program.title()} logged")
        for sensor in self._sensors:
            for request in sensor.requests():
                client, server = (self.shop.names[ip] for ip in request[:2])
                say(
                    f"{sensor.vm.name}  {client:<6} -> {server:<7}  "
                    f"{request.method} {request.uri}  {request.status}"
                )
        require(logged() == wanted, "the monitors would log each request once")

    def protect(self, stored: bool = False) -> None:
        """With ``stored``, the policy stays in the cloud and restores its contracts."""
        shop = self.shop
        heading("An attack, with no redirect")
        require(shop.get(ATTACK), "the attack would be answered")
        say(f"GET {ATTACK}\n  -> answered")

        heading("Redirect: the public server's HTTP passes through an inline Suricata")
        if stored:
            store_policy(self._lab, self._policies / "public-waf.dl")
        else:
            self._apply("demo", "public-waf.dl")
        normal = "/catalog?id=8"
        require(shop.get(normal) == "this is catalog", "a normal request would pass")
        say(f"\nGET {normal}\n  -> answered")
        require(shop.get(ATTACK, seconds=3) is None, "the attack would get no answer")
        processes.holds_within(processes.patience(), lambda: bool(self._waf.blocked()))
        require(self._waf.blocked(), "Suricata would log the attack")
        require(shop.served(ATTACK) == 1, "the attack would not reach the server")
        say(f"GET {ATTACK}\n  -> blocked; the server's log does not have it")
        say(f"Suricata's alert: {self._waf.blocked()[0]}")

        heading("The contracts")
        columns = ("Action", "Flow", "Status", "Owner")
        options = [word for column in columns for word in ("-c", column)]
        self._run("demo", "openstack", "flowtap", "list", "--long", *options)
