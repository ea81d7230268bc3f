"""The gate under the DVD store's rules, against Suricata and Zeek reading a file."""

import contextlib
import functools
import operator
import pathlib
import subprocess
import tempfile
import time

import psutil

from flowtap.lab.demo.rentals import POLICY, for_suricata
from tests.bench import load, turns
from tests.bench.cloud import engines
from tests.bench.figures import Figure, compare, interleave
from tests.harness.waiting import holds

POLICIES = pathlib.Path(__file__).parents[3] / "policies"
SERVICE, PATH = "contract-update", "/rentals"
UNGUARDED, FILE = "no monitor", "Zeek on a file"
_BODY = '{"user": "alice", "dvd": 7}'
RENTAL = (
    f"POST {PATH} HTTP/1.1\r\nHost: store\r\nContent-Type: application/json\r\n"
    f"Content-Length: {len(_BODY)}\r\n\r\n{_BODY}"
)


def measure(cloud):
    """nginx plays the store's front, once behind each engine and once behind none."""
    home = pathlib.Path(cloud.undo.enter_context(tempfile.TemporaryDirectory()))
    (script := home / "rental.lua").write_text(
        f"function request() return {RENTAL!r} end"
    )
    net, quarters = cloud.net(), cloud.net()
    client, unguarded = cloud.vms(customer=(net, 1), front=(net, 1))
    servers, daemons = {UNGUARDED: unguarded}, {}
    for engine in engines():
        servers[engine], member = cloud.vms(front=(net, 1), guard=(quarters, 1))
        daemons[engine] = cloud.monitor(member, engine, "inline")
        _protect(cloud, servers[engine], member.name, engine, home)
    for server in servers.values():
        cloud.undo.enter_context(load.web_server(server))
        cloud.undo.enter_context(load.bulk_server(server))

    def rent(server, **options):
        return load.web(client, server, "-s", script, **options)

    def sample(name):
        busy = rent(servers[name])
        if name in daemons:
            load.wait_until_idle(daemons[name].pid)
        return busy

    variants = {name: functools.partial(sample, name) for name in servers}
    if front := servers.get("zeek"):
        requests = _Capture(front, home / "requests", lambda: rent(front))
        variants[FILE] = lambda: {"rate": requests.rate()}
    yield from _latency(cloud, client, servers)
    yield from _figures("requests", "a second", interleave(variants, cloud.rounds))
    loads = {k: functools.partial(turns.bulk, client, v) for k, v in servers.items()}
    samples = turns.interleave(loads, 2 * cloud.rounds)
    if front:
        transfer = _Capture(front, home / "bulk", lambda: load.bulk(client, front))
        samples["rate"][FILE] = [transfer.rate() for _ in samples["rate"]["zeek"]]
    yield from _figures("bulk", "Mbit/s", samples, least=1)
    if front:
        yield from _profile(cloud, daemons["zeek"], client, front, rent)


def _latency(cloud, client, servers):
    with contextlib.ExitStack() as stack:
        variants = {
            name: stack.enter_context(load.lone_requests(client, vm, RENTAL.encode()))
            for name, vm in servers.items()
        }
        times = interleave(variants, 10 * cloud.rounds)["latency"]
    bare = times.pop(UNGUARDED)
    yield Figure(f"{UNGUARDED}, latency", "ms", bare)
    for engine, guarded in sorted(times.items()):
        added = list(map(operator.sub, guarded, bare))
        yield Figure(
            f"{engine}, added", "ms", added, most=1 if engine == "zeek" else None
        )


def _figures(work, unit, samples, **of_suricata):
    rates, costs = samples["rate"], samples["cpu"]
    for engine in sorted(costs.keys() - {UNGUARDED}):
        yield compare(f"{engine}, {work}", unit, rates, UNGUARDED, engine)
    if "zeek" in rates:
        name = f"zeek, {work}"
        yield compare(name, unit, rates, FILE, "zeek", least=0.8)
        yield compare(name, unit, rates, "suricata", "zeek", **of_suricata)
        yield compare(f"{name}, CPU", "µs a frame", costs, "suricata", "zeek")


def _profile(cloud, daemon, client, server, rent):
    """Which process spends the time."""
    (zeek,) = psutil.Process(daemon.engine_pid).children()
    pids = {
        "Zeek": zeek.pid,
        "the gate": daemon.engine_pid,
        "the daemon": daemon.pid,
        "the switch": cloud.lab.service("vswitchd", server.node).pid,
    }

    def costs(run):
        load.wait_until_idle(daemon.pid)
        with load.spending(pids) as seconds:
            done = run()
        return {name: 1e6 * spent / done for name, spent in seconds.items()}

    def requests(**options):
        return rent(server, **options)["rate"] * load.SECONDS

    def frames():
        before = sum(load.frames(client))
        load.bulk(client, server)
        return sum(load.frames(client)) - before

    variants = {
        "request": functools.partial(costs, requests),
        "lone request": functools.partial(costs, lambda: requests(connections=1)),
        "bulk frame": functools.partial(costs, frames),
    }
    for process, samples in interleave(variants, cloud.rounds).items():
        for work, values in samples.items():
            yield Figure(f"a {work} costs {process}", "µs", values)


def _protect(cloud, server, monitor, engine, home):
    """The store's policy, and a port that only a connection rule governs."""
    text = (POLICIES / POLICY).read_text()
    text = text.replace('"guard"', f'"{monitor}"').replace(
        "port_tags(port, name)",
        f'port_tags(port, name), flowtap:port_tags(port, "{engine}")',
    )
    for port in (load.BULK_PORT, *load.BULK_PORTS):
        text += f'may_connect("customers", "{SERVICE}", "tcp", {port})\n'
    policy = home / f"{engine}.dl"
    policy.write_text(text if engine == "zeek" else for_suricata(text))
    cloud.api.set_tags(cloud.api.get_port(server.port_id), [SERVICE, engine])
    cloud.lab.shell().check(["ftc", "apply", "--wait", policy])
    (contract,) = cloud.client.flowtaps(src_port_id=server.port_id)
    assert contract.rules["requests"]


class _Capture:
    """The frames of one run of a load, for Zeek to read by itself."""

    def __init__(self, server, directory, run):
        directory.mkdir()
        self._directory = directory
        file = directory / "all.pcap"
        argv = [
            "tcpdump",
            "-Zroot",
            "-ieth0",
            "-B65536",
            "--immediate-mode",
            "-w",
            file,
        ]
        with server.popen(argv, stderr=subprocess.DEVNULL) as capture:
            assert holds(file.exists)
            self._work = run()["rate"] * load.SECONDS
            time.sleep(0.3)
            capture.terminate()

    def rate(self):
        """By Zeek's own clock for the packets, so without its start."""
        script = """
            global began = current_time();
            event network_time_init() { began = current_time(); }
            event net_done(t: time)
                { print interval_to_double(current_time() - began); }
        """
        argv = ["zeek", "-C", "-r", "all.pcap", "-e", script, "LogAscii::use_json=T"]
        done = subprocess.run(
            ["env", "ZEEK_DNS_FAKE=1", *argv],
            cwd=self._directory,
            capture_output=True,
            check=True,
        )
        return self._work / float(done.stdout)
