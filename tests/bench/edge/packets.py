"""The CPU for a packet, against nftables and ipset, and the packets that leak.

Each variant gets the same frames through a veth, on one CPU, and drops them once it has
judged them. Its cost is what it takes beyond dropping everything at the same hook.
"""

import contextlib
import functools
import os
import socket
import statistics

from flowtap.edge import layout
from flowtap.edge.wire import Wire
from tests.bench.edge import cloud
from tests.bench.edge.wiring import Frames, Sink, link, run
from tests.bench.figures import Figure, compare, interleave

_FRAMES, _TURN, _TURNS = 1 << 20, 4096, 25
_PROTOCOLS = {6: "tcp", 17: "udp"}


def _flowtap(stack, made, name, inside=0):
    wire = stack.enter_context(
        contextlib.closing(Wire(1 << 16, link(name), link(f"{name}-in")))
    )
    wire.configure(inside=inside)
    shard = cloud.new_shard(wire)
    for page in made.pages():
        cloud.hear(shard, page)

    def counts():
        found = shard.tally.packets()
        return found["admitted"], found["denied"]

    return counts, shard


def _rows(made):
    columns = cloud.dotted(made.addresses), made.protocols.tolist(), made.ports.tolist()
    return set(zip(*columns, cloud.dotted(made.sources), strict=True))


def _nftables(made, name):
    """At the device's ingress, which is the earliest that it can be."""
    rows = _rows(made)
    link(name)
    link(f"{name}-0")
    key = "ip daddr . ip protocol . th dport . ip saddr"
    elements = ", ".join(" . ".join(map(str, row)) for row in rows)
    run(
        *("nft", "-f", "-"),
        text=f"""table netdev {name} {{
            counter yes {{ }}
            counter no {{ }}
            set allowed {{ type ipv4_addr . inet_proto . inet_service . ipv4_addr
                size {len(rows)}; elements = {{ {elements} }} }}
            chain judge {{ type filter hook ingress device {name} priority 0;
                {key} @allowed counter name yes drop
                counter name no drop; }}
            chain idle {{ type filter hook ingress device {name}-0 priority 0;
                counter drop; }}
        }}\n""",
    )

    def counts():
        words = run(
            "nft", "--terse", "list", "counters", "table", "netdev", name
        ).split()
        return tuple(
            int(words[at + 1]) for at, word in enumerate(words) if word == "packets"
        )

    return counts


def _ipset(made, name):
    rows = _rows(made)
    link(name)
    link(f"{name}-0")
    lines = [f"create {name} hash:ip,port,ip hashsize {len(rows)} maxelem {len(rows)}"]
    lines += [
        f"add {name} {ip},{_PROTOCOLS[p]}:{port},{source}"
        for ip, p, port, source in rows
    ]
    run("ipset", "restore", text="\n".join(lines) + "\n")
    tables = "iptables", "-t", "raw"
    run(*tables, "-F")
    run(*tables, "-A", "PREROUTING", "-i", f"{name}-0", "-j", "DROP")
    run(
        *tables,
        "-A",
        "PREROUTING",
        "-m",
        "set",
        "--match-set",
        name,
        "dst,dst,src",
        "-j",
        "DROP",
    )
    run(*tables, "-A", "PREROUTING", "-j", "DROP")

    def counts():
        lines = run(*tables, "-L", "PREROUTING", "-nvx").splitlines()[3:]
        return tuple(int(line.split()[0]) for line in lines)

    return counts


def cost(rounds, size):
    with contextlib.ExitStack() as stack:
        frames, made = Frames(_FRAMES), cloud.Cloud(size)
        ours, bare, nft, ipset, sink = (
            f"{n}{size // 1000}" for n in ("ours", "bare", "nft", "set", "sink")
        )
        Sink(stack, sink)
        (counts, shard), (bare_counts, bare_shard) = (
            _flowtap(stack, made, n) for n in (ours, bare)
        )
        tables = bare_shard.wall.tables
        tables.records["rules"][tables.live()] |= ~layout.FIRST_CELL
        counters = counts, bare_counts, _nftables(made, nft), _ipset(made, ipset)

        def turns(device, idle):
            # As with each report, which suits the share of samples to the traffic.
            for each in (shard, bare_shard):
                each.tally.hitters()
            extra = [
                frames.send(device, _TURN) - frames.send(idle, _TURN)
                for _ in range(_TURNS)
            ]
            return {"cpu": statistics.median(extra)}

        for allowed in (True, False):
            frames.fill(made.heads(_FRAMES, allowed))
            # Sending a frame on is no part of the peers' cost either.
            idle = f"{sink}-on" if allowed else sink
            devices = {
                "FlowTap": (ours, idle),
                "no Bloom filter": (bare, idle),
                "nftables": (nft, f"{nft}-0"),
                "ipset": (ipset, f"{ipset}-0"),
            }
            variants = {
                n: functools.partial(turns, *pair) for n, pair in devices.items()
            }
            samples, count = (
                interleave(variants, rounds)["cpu"],
                rounds * _TURNS * _TURN,
            )
            assert {each() for each in counters} == {(count, 0 if allowed else count)}
            name = f"{size:,} rules, {'admitted' if allowed else 'denied'}"
            for peer in ("nftables", "ipset"):
                yield compare(name, "ns", samples, peer, most=0.5)
            yield compare(name, "ns", samples, "no Bloom filter")


def leaks(turns):
    """Each is an admitted packet with another source or port, the next or any."""
    with contextlib.ExitStack() as stack:
        frames, made, sink = (
            Frames(_FRAMES),
            cloud.Cloud(1_000_000),
            Sink(stack, "beyond"),
        )
        counts, _ = _flowtap(stack, made, "leaky", socket.if_nametoindex("to-beyond"))
        frames.fill(made.heads(_FRAMES, allowed=True))
        frames.send("leaky", _FRAMES)
        assert sink.arrived[0] == _FRAMES, "admitted packets must arrive"
        sink.arrived[0], count = 0, turns * _FRAMES
        for turn in range(turns):
            heads = made.heads(_FRAMES, allowed=True)
            field = heads[:, (3, 5)[turn % 2]]
            if turn % 4 > 1:
                field[:] = made.dice.integers(1 << 32, size=_FRAMES)
            field |= 1
            frames.fill(heads)
            frames.send("leaky", _FRAMES)
        arrived = int(sink.arrived[0])
        assert counts()[1] + arrived == count, "all must have reached the wire"
        yield Figure(
            f"Of {count:,} disallowed",
            "packets passed",
            [arrived],
            most=0,
            is_count=True,
        )


def measure(rounds):
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    # Or the devices would send packets of their own.
    run("sysctl", "-w", "net.ipv6.conf.default.disable_ipv6=1")
    for size in (1000, 100_000, 1_000_000):
        yield from cost(rounds, size)
    yield from leaks(96)
