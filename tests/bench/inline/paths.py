"""One client and one server, with a path between them for each middlebox."""

import contextlib
import dataclasses
import itertools
import json
import os
import pathlib
import socket
import struct
import subprocess
import sys
import types
from unittest import mock

from flowtap import bpf
from flowtap.lab.certificates import Identity
from tests.bench.inline import shop
from tests.gate import rig
from tests.gate.relay import TO_VM
from tests.harness import backends
from tests.harness.policies import compiled
from tests.harness.waiting import holds

DIRECT, GATE, HAPROXY, SURICATA = "no gate", "gate", "HAProxy", "Suricata"
#: A member that hands each frame straight back: the least that any gate can cost.
BOUNCE = "an empty member"
PGBOUNCER = "PgBouncer"
#: Each has the same two inspectors.
INSPECTED, MONITORS, PROXIES = "one gate with both", "two monitors", "two proxies"
_PROXIES = (HAPROXY, PGBOUNCER, PROXIES)
_TAG = 11
_HOP = struct.Struct("II")
_SURICATA = """%YAML 1.1
---
runmode: workers
default-log-dir: .
outputs: []
stats: {enabled: no}
unix-command: {enabled: no}
logging: {outputs: [{console: {enabled: yes}}]}
stream: {inline: yes, reassembly: {depth: 0}}
app-layer: {protocols: {http: {enabled: yes}}}
af-packet:
"""
_ARM = """  - {{interface: eth{0}, copy-iface: eth{1}, copy-mode: ips, threads: 1,
     cluster-id: 1{0}, cluster-type: cluster_flow, use-mmap: yes, ring-size: 8192}}
"""


@dataclasses.dataclass
class Path:
    """`front` is where the client finds the server, and `back` the other way."""

    name: str
    number: int
    member: rig.Namespace | None = None
    second: rig.Namespace | None = None
    pid: int | None = None

    def __post_init__(self):
        # A proxy has an address on each side.
        beyond = int(self.name in _PROXIES)
        self.client, self.front = (f"10.{self.number}.0.{n}" for n in (1, 2))
        self.back, self.server = (f"10.{self.number}.{beyond}.{n}" for n in (1, 2))


class Paths:
    """All that it starts shares one core, and ends with `undo`."""

    def __init__(self, undo, home, names):
        self._undo, self._home = undo, home
        self.identity = Identity(home)
        cores = os.sched_getaffinity(0)
        undo.callback(os.sched_setaffinity, 0, cores)
        os.sched_setaffinity(0, {max(cores)})
        self.client, self.server, self._switch = (self._namespace() for _ in range(3))
        self._program = undo.enter_context(bpf.Object(_build(home)))
        #: The processes at the two ends.
        self.ends = []
        # The gate is first, since the rig's assignments have the addresses of path 0.
        self.paths = {
            name: Path(name, number)
            for number, name in enumerate((GATE, DIRECT, *names))
        }
        for path in self.paths.values():
            self._wire(path)

    def _namespace(self):
        made = self._undo.enter_context(contextlib.closing(rig.Namespace()))
        made.run("""
            echo 1 > /proc/sys/net/ipv6/conf/default/disable_ipv6
            echo 0 > /proc/sys/net/ipv4/tcp_max_tw_buckets
            ip link set lo up""")
        return made

    def _plug(self, port, namespace, device, address=None, mac=None):
        """The index of a new port of the switch."""
        peer = f"peer {device} netns {namespace.pid}" + f" address {mac}" * bool(mac)
        self._switch.run(f"ip link add {port} up type veth {peer}")
        namespace.run(f"ip link set {device} up")
        if address:
            # A machine's default may be BBR, which sends by its estimate of the path.
            subnet = address.rpartition(".")[0]
            namespace.run(f"""
                ip address add {address}/24 dev {device} noprefixroute
                ip route add {subnet}.0/24 dev {device} congctl cubic""")
        index = self._switch.call(socket.if_nametoindex, port)
        self._switch.call(self._program.attach, "forward", index)
        return index

    def _hop(self, start, end, tag_in=0, tag_out=0):
        self._program.map("hops").put(_HOP.pack(start, tag_in), _HOP.pack(end, tag_out))

    def _join(self, one, other):
        self._hop(one, other)
        self._hop(other, one)

    def _wire(self, path):
        n, nic = path.number, f"eth{path.number}"
        client = self._plug(f"c{n}", self.client, nic, path.client, rig.CLIENT_MAC)
        server = self._plug(f"s{n}", self.server, nic, path.server, rig.SERVER_MAC)
        if path.name == DIRECT:
            self._join(client, server)
            return
        member = path.member = self._namespace()
        if path.name in (GATE, BOUNCE, INSPECTED, MONITORS):
            arms = [self._plug(f"a{n}", member, "eth0")]
            if path.name == MONITORS:
                path.second = self._namespace()
                arms.append(self._plug(f"b{n}", path.second, "eth0"))
            ports = [client, *arms, server]
            for line, tag in ((ports, _TAG | TO_VM), (ports[::-1], _TAG)):
                for start, end in itertools.pairwise(line):
                    self._hop(start, end, tag * (start in arms), tag * (end in arms))
            if path.name == BOUNCE:
                self._bounce(member)
            return
        near, far = (path.front, path.back) if path.name in _PROXIES else (None, None)
        self._join(client, self._plug(f"a{n}", member, "eth0", near))
        self._join(server, self._plug(f"b{n}", member, "eth1", far))
        if path.name == SURICATA:
            # It takes only frames that fit the MTU, with their checksums.
            for arm in "ab":
                self._switch.run(f"ethtool -K {arm}{n} tx off gso off >/dev/null")

    def _bounce(self, member):
        index = member.call(socket.if_nametoindex, "eth0")
        member.call(self._program.attach, "forward", index)
        for tag in (_TAG, _TAG | TO_VM):
            self._hop(index, index, tag, tag)

    def _start(self, namespace, name, start, *args):
        (home := self._home / name).mkdir()
        return namespace.call(lambda: self._undo.enter_context(start(home, *args)))

    def serve_http(self):
        servers = shop.front(self.paths.values(), self.identity.path)
        front = self._start(self.server, "front", backends.nginx, servers, shop.WEB)
        back = self._start(self.client, "back", backends.nginx, shop.BACK, shop.BILLING)
        self.ends += front.pid, back.pid
        (self._home / "front/large").write_bytes(os.urandom(shop.LARGE))

    def serve_mysql(self):
        where = ("0.0.0.0", shop.MYSQL)
        self.ends.append(self._start(self.server, "db", backends.mariadb, *where).pid)
        shop.fill(self._home / "db/socket")

    def serve_postgres(self):
        server = backends.postgres("0.0.0.0", shop.POSTGRES)
        self.server.call(self._undo.enter_context, server)
        self.server.call(shop.fill_postgres)

    def guard(self, policy, build):
        """Start the middleboxes. The gate is imported from the folder `build`."""
        first = self.paths[GATE]
        self.gate = self._gate(first, first.member, policy, build)
        first.pid = self.gate.process.pid
        if path := self.paths.get(HAPROXY):
            config = shop.haproxy(path, self.identity.path)
            path.pid = self._start(path.member, "haproxy", _haproxy, config).pid
        if path := self.paths.get(SURICATA):
            path.pid = self._start(path.member, "suricata", _suricata).pid
        if path := self.paths.get(PGBOUNCER):
            path.pid = self._start(path.member, "pgbouncer", _pgbouncer, path).pid
        if INSPECTED in self.paths:
            self._inspect(policy, build)

    def _gate(self, path, member, policy, build, *specs):
        (home := self._home / f"gate-{member.pid}").mkdir()
        keys = {"red": {"file:shop": {"pem": self.identity.pem}}}
        (home / "keys").write_text(json.dumps(keys))
        options = ["--keys", home / "keys", *(f"--inspector={each}" for each in specs)]
        with mock.patch.dict(os.environ, PYTHONSAFEPATH="1", PYTHONPATH=str(build)):
            gate = rig.Gate(types.SimpleNamespace(member=member), home, *options)
        self._undo.callback(gate.stop)
        assert gate.process.poll() is None, gate.errors
        rules = compiled(policy, {"customer": path.client, "shop": path.server})["shop"]
        rules["inspectors"] = [spec.partition("=")[0] for spec in specs]
        gate.assign({_TAG: rules}, tags=[_TAG])
        return gate

    def _inspect(self, policy, build):
        specs = []
        for name in ("one", "two"):
            (self._home / name).write_text(shop.patterns(name))
            specs.append(f"{name}=patterns {self._home / name}")
        both, chain, proxies = (self.paths[n] for n in (INSPECTED, MONITORS, PROXIES))
        self._gate(both, both.member, policy, build, *specs)
        for member, spec in zip((chain.member, chain.second), specs, strict=True):
            self._gate(chain, member, policy, build, spec)
        hops = (shop.WEB, "127.0.0.1", 8000), (8000, proxies.server, shop.WEB)
        for hop, spec in zip(hops, specs, strict=True):
            self._start(proxies.member, f"proxy{hop[0]}", _proxy, hop, spec)


def _build(home):
    source, built = pathlib.Path(__file__).with_name("switch.bpf.c"), home / "switch.o"
    headers = f"-I/usr/include/{os.uname().machine}-linux-gnu"
    argv = ["clang", "-target", "bpfel", "-O2", "-g", headers, "-c", source]
    subprocess.run([*argv, "-o", built], check=True)
    return built


def _proxy(home, hop, spec):
    argv = [sys.executable, "-m", "tests.bench.inline.proxy", *map(str, hop), spec]
    return backends.serving(argv, home / "log", hop[0])


def _pgbouncer(home, path):
    (home / "config").write_text(shop.pgbouncer(path))
    return backends.serving(["pgbouncer", home / "config"], home / "log", shop.POSTGRES)


def _haproxy(home, config):
    (home / "config").write_text(config)
    argv = ["haproxy", "-db", "-f", home / "config"]
    return backends.serving(argv, home / "log", shop.WEB)


@contextlib.contextmanager
def _suricata(home):
    (home / "config").write_text(_SURICATA + _ARM.format(0, 1) + _ARM.format(1, 0))
    (home / "rules").write_text(shop.SURICATA)
    argv = ["suricata", "-c", "config", "-S", "rules", "--af-packet"]
    log = home / "log"
    with backends.running([*argv, "--init-errors-fatal"], log, cwd=home) as process:
        assert holds(lambda: "Engine started" in log.read_text()), log.read_text()
        yield process
