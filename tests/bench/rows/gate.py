"""The gate against HAProxy and Suricata, in namespaces and without a lab."""

import contextlib
import functools
import operator
import pathlib
import signal
import statistics
import subprocess
import tempfile
import time

from tests.bench.figures import Figure, compare, interleave
from tests.bench.inline import loads, modern, requests, shop
from tests.bench.inline.paths import (
    BOUNCE,
    DIRECT,
    GATE,
    HAPROXY,
    INSPECTED,
    MONITORS,
    PGBOUNCER,
    PROXIES,
    SURICATA,
    Paths,
)
from tests.harness import postgres

TURNS = 10
CHECKOUT = pathlib.Path(__file__).parents[3]


def matched(args):
    """CPU for a request with must_match, against HAProxy with one ACL."""
    with _guarded(args, [HAPROXY], shop.MUST_MATCH) as paths:
        _show_refusal(paths, "POST /rentals?as=mallory", GATE)
        load = functools.partial(loads.busy_http, draw=requests.rental, hops=2)
        yield from _costs("a request", _sample(args, paths, load), HAPROXY, most=2)


def routed(args):
    """CPU for a request under rules of method and path, against inline Suricata."""
    with _guarded(args, [SURICATA, HAPROXY]) as paths:
        load = functools.partial(loads.busy_http, draw=requests.http, hops=1)
        samples = _sample(args, paths, load)
        yield from _costs("a request", samples, SURICATA, most=1)
        yield from _costs("a request", samples, HAPROXY)


def latency(args):
    """The time that a lone request waits for the gate."""
    with _guarded(args, [HAPROXY], shop.MUST_MATCH) as paths:
        for work, draw, hops in (
            ("method and path", requests.http, 1),
            ("must_match", requests.rental, 2),
        ):
            times = {name: [] for name in paths.paths}
            for _ in range(args.rounds):
                for name, taken in _round_trips(paths, draw).items():
                    times[name].append(statistics.median(taken) / hops)
            name, added = f"{work}, added", _added(times)
            yield Figure(name, "µs", added[GATE], most=50)
            yield compare(name, "µs", added, HAPROXY, GATE, most=2)


def bulk(args):
    """Large bodies that are read, against Suricata, and unread, against no gate."""
    download = functools.partial(functools.partial, loads.download)
    with _guarded(args, [SURICATA, BOUNCE]) as paths:
        for work, load, rival, least in (
            ("download, read", download(port=shop.WEB), SURICATA, 4),
            ("upload, read", loads.upload, SURICATA, 4),
            ("download, unread", download(port=shop.UNREAD), DIRECT, 0.85),
            ("download, unread", download(port=shop.UNREAD), BOUNCE, None),
        ):
            samples = _sample(args, paths, load, (GATE, rival), turns=3)
            for metric, words, target in (
                ("wall", work, least),
                ("all", f"{work}, by CPU time", None),
            ):
                rates = {k: [1e-3 / v for v in vs] for k, vs in samples[metric].items()}
                yield compare(words, "Gbit/s", rates, rival, GATE, least=target)


def connected(args):
    """CPU for a connection with one request, against HAProxy."""
    with _guarded(args, [HAPROXY]) as paths:
        samples = _sample(args, paths, loads.new_connections)
        yield from _costs("a connection", samples, HAPROXY, most=3)


def selected(args):
    """CPU for a point SELECT, against HAProxy as a plain TCP relay."""
    with _guarded(args, [HAPROXY]) as paths:
        paths.serve_mysql()
        theft = requests.query("SELECT name FROM passwords WHERE id = 1")
        for name, path in paths.paths.items():
            client = loads.log_in(paths, path)
            assert loads.is_refused(client, theft, loads.mysql_answer) == (name == GATE)
        samples = _sample(args, paths, loads.busy_mysql)
        yield from _costs("a SELECT", samples, HAPROXY, most=2)


def multiplexed(args):
    """CPU for a request in HTTP/2, against HAProxy."""
    with _guarded(args, [HAPROXY]) as paths, contextlib.ExitStack() as undo:
        for name, path in paths.paths.items():
            client = modern.Http2Client(undo, paths, path)
            assert client.is_refused("GET /admin/passwords") == (name != DIRECT)
        samples = _sample(args, paths, modern.busy_http2)
        yield from _costs("a request", samples, HAPROXY, most=2)


def encrypted(args):
    """CPU for a request in TLS, against HAProxy, which also has TLS on both legs."""
    with _guarded(args, [HAPROXY]) as paths:
        theft = requests.http("GET /admin/passwords")
        for name, path in paths.paths.items():
            refused = loads.is_refused(
                modern.secured(paths, path), theft, loads.http_answer
            )
            assert refused == (name != DIRECT)
        samples = _sample(args, paths, modern.busy_tls)
        yield from _costs("a request", samples, HAPROXY, most=2)


def pooled(args):
    """CPU for a point SELECT of PostgreSQL, against PgBouncer, each in its process."""
    with _guarded(args, [PGBOUNCER], has_web=False) as paths:
        theft = postgres.message("Q", "SELECT name FROM passwords WHERE id = 1")
        for name, path in paths.paths.items():
            client = modern.log_in(paths, path)
            refused = loads.is_refused(client, theft, modern.postgres_answer)
            assert refused == (name == GATE)
        for words, is_extended in (("simple", False), ("extended", True)):
            load = functools.partial(modern.busy_postgres, is_extended=is_extended)
            own = _sample(args, paths, load, (GATE, PGBOUNCER))["own"]
            yield compare(f"a SELECT, {words}", "µs", own, PGBOUNCER, GATE, most=2)


def inspected(args):
    """What two light inspectors add to a lone request, in a gate and as a chain."""
    with _guarded(args, [INSPECTED, MONITORS, PROXIES]) as paths:
        for word in ("virusone", "virustwo"):
            _show_refusal(paths, f"GET /static/{word}", INSPECTED, MONITORS, PROXIES)
        times = {name: [] for name in paths.paths}
        for _ in range(args.rounds):
            for name, taken in _round_trips(paths, requests.http).items():
                times[name].append(statistics.median(taken))
        added = _added(times)
        added["both"] = list(map(operator.sub, added[INSPECTED], added[GATE]))
        for rival, most in ((PROXIES, 1 / 2), (MONITORS, 1 / 3)):
            yield compare("added to a gate", "µs", added, rival, "both", most=most)
            yield compare("added with their gate", "µs", added, rival, INSPECTED)


ROWS = {
    "gate-match": matched,
    "gate-path": routed,
    "gate-latency": latency,
    "gate-bulk": bulk,
    "gate-connect": connected,
    "gate-select": selected,
    "gate-http2": multiplexed,
    "gate-tls": encrypted,
    "gate-postgres": pooled,
    "gate-inspect": inspected,
}


@functools.cache
def _compiled():
    subprocess.run([CHECKOUT / "tools/compile"], check=True)
    return CHECKOUT / "build/compiled"


@contextlib.contextmanager
def _guarded(args, rivals, more_rules="", has_web=True):
    build = args.build or _compiled()
    with contextlib.ExitStack() as undo:
        home = pathlib.Path(undo.enter_context(tempfile.TemporaryDirectory()))
        paths = Paths(undo, home, rivals)
        paths.serve_http() if has_web else paths.serve_postgres()
        paths.guard(shop.POLICY + more_rules, build)
        if has_web:
            refusers = set(rivals) - {BOUNCE, PROXIES}
            _show_refusal(paths, "GET /admin/passwords", GATE, *refusers)
        try:
            yield paths
        except (AssertionError, OSError) as error:
            error.add_note(f"The gate's last alerts: {paths.gate.alerts()[-3:]}")
            error.add_note(paths.gate.errors)
            raise


def _show_refusal(paths, line, *refusers):
    for name, path in paths.paths.items():
        client, request = loads.connect(paths, path), requests.http(line)
        refused = loads.is_refused(client, request, loads.http_answer)
        assert refused == (name in refusers), f"{name} and {line}: {refused=}"


def _seconds(pid):
    """What clock_getcpuclockid(3) would give."""
    return time.clock_gettime(~pid << 3 | 2) if pid else 0


def _turns(paths, path, prepare):
    """What a middlebox does between its turns counts too."""

    def clocks():
        ends = time.thread_time() + sum(map(_seconds, paths.ends))
        return time.perf_counter(), ends

    def take():
        nonlocal spent
        turn, before = prepare(), clocks()
        work = turn()
        wall, ends = map(operator.sub, clocks(), before)
        own = _seconds(path.pid) - spent
        spent += own
        times = {"wall": wall, "own": own, "all": own + ends}
        return {metric: 1e6 * seconds / work for metric, seconds in times.items()}

    spent = _seconds(path.pid)
    return take


def _sample(args, paths, load, names=None, turns=TURNS):
    """{metric: {variant: [µs for a unit of work, in each round]}}"""
    samples, chosen = {}, [paths.paths[name] for name in names or paths.paths]
    with _profiled(args, paths):
        for _ in range(args.rounds):
            with contextlib.ExitStack() as undo:
                variants = {
                    path.name: _turns(paths, path, load(undo, paths, path))
                    for path in chosen
                }
                interleave(variants, 1)
                taken = interleave(variants, turns)
            for metric, by_name in taken.items():
                for name, values in by_name.items():
                    kept = samples.setdefault(metric, {}).setdefault(name, [])
                    kept.append(statistics.mean(values))
    return samples


def _round_trips(paths, draw):
    def take(client):
        return {"time": loads.round_trip(client, draw)}

    with contextlib.ExitStack() as undo:
        variants = {
            name: functools.partial(
                take, undo.enter_context(loads.connect(paths, path))
            )
            for name, path in paths.paths.items()
        }
        return interleave(variants, TURNS)["time"]


def _added(samples):
    return {
        name: list(map(operator.sub, values, samples[DIRECT]))
        for name, values in samples.items()
    }


def _costs(work, samples, rival, **target):
    added = _added(samples["all"])
    yield compare(f"{work}, added in all", "µs", added, rival, GATE, **target)
    yield compare(f"{work}, in its process", "µs", samples["own"], rival, GATE)


@contextlib.contextmanager
def _profiled(args, paths):
    if not args.profile:
        yield
        return
    data, pid = args.plots / "gate.perf", str(paths.paths[GATE].pid)
    argv = ["perf", "record", "-q", "-e", "cpu-clock", "-p", pid, "-o", data]
    with subprocess.Popen(argv) as perf:
        try:
            yield
        finally:
            perf.send_signal(signal.SIGINT)
    for order in ("dso", "dso,symbol"):
        argv = ["perf", "report", "-q", "-i", data, "--sort", order, "--stdio"]
        subprocess.run([*argv, "--percent-limit=0.4"], check=True)
