"""The lab that the benchmarks share, and what one of them makes in it."""

import contextlib
import importlib.metadata
import itertools
import os
import pathlib
import re
import shutil
import subprocess
import uuid

from flowtap.lab import monitor
from flowtap.lab.lab import Lab
from flowtap.lab.options import Options
from tests.bench import clones, load
from tests.harness import switch
from tests.harness.tenant import Tenant
from tests.harness.waiting import holds

#: The node whose agent has the peers' extensions, and not FlowTap's.
UNLOADED = 2
OPTIONS = Options(
    features=frozenset({"taas", "sfc"}),
    datapath=os.environ.get("FLOWTAP_DATAPATH") or "netdev",
    config={
        "quotas": dict.fromkeys(("quota_flowtap", "quota_tap_flow"), -1),
        # Hundreds of simulated agents share this machine with the server.
        "flowtap": {"node_down_time": 600},
    },
    node_config={UNLOADED: {"agent": {"extensions": "qos,sfc,taas"}}},
)
# tap-as-a-service adds a tag to its copies, and loses those that then do not fit.
MTU = 1400
_KEYS = itertools.count(1)


@contextlib.contextmanager
def running(options=OPTIONS):
    """A lab for this run. One that FLOWTAP_LAB names is left up for the next."""
    name = os.environ.get("FLOWTAP_LAB")
    lab = Lab(name or f"bench-{uuid.uuid4().hex[:8]}")
    if not lab.is_up():
        lab.up(options)
    elif lab.options != options:
        raise SystemExit(f"lab {name} was not made for the benchmarks; name another")
    try:
        yield lab
    finally:
        if not name:
            lab.down()


def describe():
    def version(*argv):
        if not shutil.which(argv[0]):
            return "absent"
        return subprocess.check_output(argv, text=True).splitlines()[0]

    model = re.search("model name.*: (.*)", pathlib.Path("/proc/cpuinfo").read_text())
    packages = ("neutron", "tap-as-a-service", "networking-sfc")
    installed = {
        one.name.replace("_", "-"): one.version
        for one in importlib.metadata.distributions()
    }
    return {
        "processor": f"{os.cpu_count()} x {model[1] if model else os.uname().machine}",
        "datapath": OPTIONS.datapath,
        "switch": version("ovs-vswitchd", "--version"),
        "zeek": version("zeek", "--version"),
        "suricata": version("suricata", "-V"),
        "haproxy": version("haproxy", "-v"),
        "kernel": os.uname().release,
        **{name: installed.get(name, "absent") for name in packages},
    }


def engines():
    if shutil.which("zeek"):
        return ["suricata", "zeek"]
    print("  Zeek is left out: it is not on PATH")
    return ["suricata"]


class Cloud(Tenant):
    """By default the admin's project, as only an admin can bind ports."""

    def __init__(self, lab, rounds, quick, user="admin"):
        super().__init__(lab, user)
        self.rounds, self.quick = rounds, quick

    def net(self):
        return self.network(ipv6=False, mtu=MTU)

    def adopt(self, vm, *_):
        """Without the thread that records every frame."""
        return vm

    def rest(self, method, path, body=None):
        reply = self.api.request(path, method, json=body)
        assert reply.ok, reply.text
        return reply.json() if reply.content else None

    def all_active(self):
        waiting = "&".join(f"status={word}" for word in ("BUILD", "DOWN", "ERROR"))
        return not self.rest("GET", f"/flowtaps?{waiting}&limit=1")["flowtaps"]

    @contextlib.contextmanager
    def scope(self):
        """What is made inside is removed at its end."""
        outer = self.undo
        try:
            with contextlib.ExitStack() as self.undo:
                yield
        finally:
            self.undo = outer

    @contextlib.contextmanager
    def contracts(self, *specs):
        self.taps(specs)
        switch.settle(*self.lab.nodes())
        yield
        self.withdraw()

    def monitor(self, vm, engine, mode, **options):
        """A monitor whose one member runs the real daemon, which is returned."""
        made = self.client.create_monitor(name=vm.name, mode=mode)
        self.undo.callback(self._delete_monitor, made)
        daemon = monitor.start(self.lab, vm, made.id, engine, buffer_mb=8, **options)
        self.undo.callback(daemon.remove)
        daemon.monitor_id = made.id
        assert holds(lambda: all(m.load for m in self.client.members(made)), pause=0.3)
        return daemon

    def _delete_monitor(self, made):
        for contract in self.client.flowtaps(monitor_id=made.id):
            self.client.delete_flowtap(contract)
        self.client.delete_monitor(made)

    def bound_ports(self, network, hosts):
        """A port on each of these hosts, in order."""
        port = {"network_id": network.id, "device_owner": "compute:nova"}
        port |= {"port_security_enabled": False, "fixed_ips": []}
        port["binding:host_id"] = hosts[0]
        model = self.rest("POST", "/ports", {"port": port})["port"]["id"]
        self.undo.callback(clones.delete_all, self.lab, network.id)
        return clones.of_port(self.lab, model, hosts)

    def wait_for_neutron(self):
        """It goes through new ports twice, long after they are wired."""
        pid = self.lab.service("neutron-rpc").pid
        load.wait_until_idle(pid, window=3, share=0.25, seconds=1200)

    def idle_ports(self, node, count, network=None):
        """The ids of plugged ports that have no VM, by default on a new network.

        Each is a tunnel that leads nowhere. Like a tap on the kernel's datapath, that
        has no device which the switch's main thread must poll.
        """
        # On a tunnelled network, l2population takes a third of a second for each.
        network = network or self.network("vlan", ipv6=False)
        hosts = [self.lab.node(node).host] * count
        return self.plug(node, self.bound_ports(network, hosts))

    def plug(self, node, ports):
        node = self.lab.node(node)
        plug, unplug = [], []
        for port in ports:
            device = f"tap{port['id'][:11]}"
            unplug += ["--", "--if-exists", "del-port", device]
            plug += ["--", "add-port", "br-int", device, "tag=4095"]
            plug += ["--", "set", "Interface", device, "type=gre"]
            plug += ["options:remote_ip=192.0.2.1", f"options:key={next(_KEYS)}"]
            plug += ["external_ids:iface-status=active"]
            plug += [f"external_ids:iface-id={port['id']}"]
            plug += [f'external_ids:attached-mac="{port["mac_address"]}"']
        node.vsctl(*plug)
        self.undo.callback(node.vsctl, *unplug)
        ids = [port["id"] for port in ports]
        assert holds(lambda: node.wired_ports().issuperset(ids), seconds=600, pause=1)
        return ids
