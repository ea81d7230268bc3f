"""Traffic between a lab's VMs, and what it costs the whole machine."""

import contextlib
import json
import os
import pathlib
import re
import subprocess
import tempfile
import time

import psutil

from tests.harness.waiting import PATIENCE, holds

SECONDS = 1
BULK_PORT, WEB_PORT = 5201, 80
#: For transfers at the same time, since an iperf3 server takes one.
BULK_PORTS = range(5202, 5208)
# A machine's default may be BBR, which sends by its own estimate of the path.
CUBIC = "--congestion=cubic"

# As long as nginx's own welcome page.
_PAGE = "x" * 615
_NGINX = """
daemon off; master_process off; pid {home}/pid; error_log stderr;
events {{ worker_connections 4096; }}
http {{
    access_log off; keepalive_requests 1000000; client_body_temp_path {home};
    server {{ listen {port} backlog=4096; return 200 "{page}"; }}
}}
"""


def nic(vm):
    """The counters of its NIC, in the order of /proc/net/dev."""
    table = pathlib.Path(f"/proc/{vm.pid}/net/dev").read_text()
    return list(map(int, re.search(r"eth0:(.*)", table)[1].split()))


def frames(vm):
    """How many its NIC has received, and sent."""
    counters = nic(vm)
    return counters[1], counters[9]


@contextlib.contextmanager
def copied(taps):
    """For {name: (source, monitor)}, yields a dict that then has the % copied."""

    def count():
        return {
            way: (sum(frames(source)), frames(monitor)[0])
            for way, (source, monitor) in taps.items()
        }

    before, shares = count(), {}
    yield shares
    time.sleep(0.05)
    for way, (own, copies) in count().items():
        shares[way] = [100 * (copies - before[way][1]) / (own - before[way][0])]


def busy_seconds():
    times = psutil.cpu_times()
    return times.user + times.nice + times.system + times.irq + times.softirq


def _costed(client, argv):
    """The output, and the machine's microseconds for each of the client's frames."""
    busy, counted = busy_seconds(), sum(frames(client))
    output = client.check(list(map(str, argv)))
    return output, (busy_seconds() - busy) * 1e6 / (sum(frames(client)) - counted)


@contextlib.contextmanager
def _server(vm, argv, port):
    listening = ["ss", "-Hltn", f"sport = {port}"]
    with vm.popen(argv, stdout=subprocess.DEVNULL) as process:
        try:
            assert holds(lambda: vm.check(listening), pause=0.01)
            yield
        finally:
            process.kill()


def bulk_server(vm, port=BULK_PORT):
    return _server(vm, ["iperf3", "-s", f"-p{port}", f"--logfile={os.devnull}"], port)


@contextlib.contextmanager
def web_server(vm):
    with tempfile.TemporaryDirectory() as home:
        config = pathlib.Path(home, "nginx.conf")
        config.write_text(_NGINX.format(home=home, port=WEB_PORT, page=_PAGE))
        with _server(vm, ["nginx", "-e", "stderr", "-c", config], WEB_PORT):
            yield


def bulk(client, server, *options, seconds=SECONDS):
    argv = ["iperf3", "--json", "-c", server.ips[0], "-p", BULK_PORT, "-t", seconds]
    output, cost = _costed(client, [*argv, "--connect-timeout=5000", *options])
    result = json.loads(output)
    assert "error" not in result, result["error"]
    return {"rate": result["end"]["sum_received"]["bits_per_second"] / 1e6, "cpu": cost}


def web(client, server, *options, connections=16, seconds=SECONDS):
    argv = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", *options]
    output, cost = _costed(client, [*argv, f"http://{server.ips[0]}:{WEB_PORT}/"])
    assert "Non-2xx" not in output and "Socket errors" not in output, output
    return {"rate": float(re.search(r"Requests/sec: +(\S+)", output)[1]), "cpu": cost}


def round_trip(client, address):
    """The median, in microseconds."""
    output = client.check(["ping", "-c15", "-i0.002", address])
    times = sorted(map(float, re.findall(r"time=(\S+)", output)))
    return 1000 * times[len(times) // 2]


def datapath_flows(node):
    """Those of the switch's cache that are for TCP or any IP."""
    listing = node.check(["ovs-appctl", "dpctl/dump-flows", "--names"])
    return [line for line in listing.splitlines() if "eth_type(0x0800)" in line]


def purge(node):
    node.check(["ovs-appctl", "revalidator/purge"])


def usage(pid):
    """The seconds of processor time and the MiB of a process with its children."""
    top = psutil.Process(pid)
    family = (top, *top.children(recursive=True))
    seconds = sum(_seconds(process.pid) for process in family)
    return seconds, sum(p.memory_info().rss for p in family) / 2**20


def lifetime_seconds(pid):
    """As `usage`, with the children that have ended, but counted in ticks."""
    top, seconds = psutil.Process(pid), 0
    for process in (top, *top.children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):
            seconds += sum(process.cpu_times()[:4])
    return seconds


def _seconds(pid):
    # Unlike cpu_times, this is not counted in ticks.
    stats = pathlib.Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(stat.read_text().split()[0]) for stat in stats) / 1e9


def wait_until_idle(pid, window=0.3, share=0.2, seconds=PATIENCE):
    def idle():
        before = usage(pid)[0]
        time.sleep(window)
        return usage(pid)[0] - before < share * window

    assert holds(idle, seconds)
