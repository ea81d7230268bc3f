"""Random rules, ten for each address, as the server would send them."""

import socket

import msgspec
import numpy as np

from flowtap import edge_sync
from flowtap.edge.shard import Identity, Shard
from flowtap.model.contract import FailureMode
from flowtap.model.rules import Mode
from flowtap.server.edges.feed import ADDRESSES_IN_A_PAGE

EACH, _FIRST = 10, 0x0A000000
_SUBNETS = [edge_sync.Subnet("all", "10.0.0.0/8")]


def dotted(numbers):
    return list(map(socket.inet_ntoa, numbers.astype(">u4").view("V4").tolist()))


class Cloud:
    """Sources and ports are even, so an odd one is never admitted."""

    def __init__(self, count):
        self.dice = dice = np.random.default_rng(count)
        self.addresses = _FIRST + 1 + np.arange(count) // EACH
        self.sources = dice.integers(11 << 24, 127 << 24, count) & ~1
        self.protocols = dice.choice([6, 17], count)
        self.ports = dice.integers(2, 1 << 16, count) & ~1

    def pages(self):
        """As JSON. The addresses belong to a thousand projects."""
        rules = np.zeros((len(self.ports), 3), "<u8")
        rules[:, 0] = self.sources << 32
        rules[:, 2] = self.ports * 0x10001 | self.protocols << 32 | 32 << 40
        lists = rules.reshape(-1, 3 * EACH)
        texts = dotted(self.addresses[::EACH])
        for start in range(0, len(texts), ADDRESSES_IN_A_PAGE):
            some = range(start, min(start + ADDRESSES_IN_A_PAGE, len(texts)))
            groups = [
                edge_sync.Group(f"{n % 1000:032}", lists[n].tobytes(), [texts[n]])
                for n in some
            ]
            cursor = texts[some[-1]] if some.stop < len(texts) else ""
            yield answer(
                groups=groups, cursor=cursor, subnets=None if start else _SUBNETS
            )

    def heads(self, count, allowed):
        """Of packets for uniformly random rules, or else from random sources."""
        chosen = self.dice.integers(len(self.ports), size=count)
        words = np.zeros((count, 6), "i8")
        words[:, 0] = 0x4500002E
        words[:, 2] = 64 << 24 | self.protocols[chosen] << 16
        strangers = self.dice.integers(11 << 24, 127 << 24, count) | 1
        words[:, 3] = self.sources[chosen] if allowed else strangers
        words[:, 4] = self.addresses[chosen]
        total = ((words >> 16) + (words & 0xFFFF)).sum(axis=1)
        words[:, 2] |= 0xFFFF - (total - 1) % 0xFFFF - 1
        words[:, 5] = 40000 << 16 | self.ports[chosen]
        return words.astype(">u4")


def answer(**more):
    head = "edge", "session", Mode.ENFORCE, FailureMode.CLOSED, ["shard"]
    return msgspec.json.encode(edge_sync.Answer(*head, **more))


def new_shard(wire):
    wire.configure(tcp_life=432000, udp_life=180)
    return Shard(Identity("", "shard", 30, announces=True), wire)


def hear(shard, text):
    shard.hear(shard.call(), msgspec.json.decode(text, type=edge_sync.Answer))
