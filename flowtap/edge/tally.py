"""Read what the wire has counted and sampled: outcomes, drops and heavy hitters."""

import collections
import ipaddress
import math
import time
from collections.abc import Iterator

import numpy as np

from flowtap import edge_sync
from flowtap.edge import layout
from flowtap.edge.wall import Wall
from flowtap.edge.wire import Wire
from flowtap.edge_sync import Drops, Traffic

# Between two reports, each CPU samples all of so many denials, beside its usual share.
_ALLOWANCE = 200
# The share of packets that are sampled follows the traffic, to keep near this many.
_SAMPLES_A_REPORT = 2000
_LARGEST_SHARE = 1 / 16
_MEMORY_SECONDS = 60


class Tally:
    def __init__(self, wire: Wire, wall: Wall) -> None:
        self._wire, self._wall = wire, wall
        self._weights: collections.Counter[Traffic] = collections.Counter()
        self._read_at, self._total = time.monotonic(), self._sum()
        self._sample(_LARGEST_SHARE)

    def packets(self) -> dict[str, int]:
        """By outcome. ``dropped`` and ``unlearned`` are counted under another too."""
        tallies = self._wire.tallies
        counts = tallies["packets"].sum(axis=0).tolist()
        extra = {name: int(tallies[name].sum()) for name in ("dropped", "unlearned")}
        return dict(zip(layout.OUTCOMES, counts, strict=True)) | extra

    def hitters(self) -> list[tuple[Traffic, int]]:
        """With about their packets a minute. The peer is the source's first address."""
        now, total = time.monotonic(), self._sum()
        kept = math.exp((self._read_at - now) / _MEMORY_SECONDS)
        weights = collections.Counter(
            {t: round(w * kept) for t, w in self._weights.items()}
        )
        for traffic, count in self._take(self._wire.samples[: layout.SAMPLES]):
            weights[traffic] += round(count / self._share)
        heaviest = weights.most_common(4 * edge_sync.HITTERS_IN_A_REPORT)
        self._weights = collections.Counter(dict(heaviest))
        self._sample(min(_LARGEST_SHARE, _SAMPLES_A_REPORT / (total - self._total + 1)))
        self._read_at, self._total = now, total
        return heaviest[: edge_sync.HITTERS_IN_A_REPORT]

    def drops(self) -> list[Drops]:
        """Those since the last call. Addresses that find no room wait for the next."""
        examples = collections.defaultdict(list)
        for traffic, _ in self._take(self._wire.samples[layout.SAMPLES :]):
            examples[traffic.address].append(traffic)
        self._wire.tallies["allowance"] = _ALLOWANCE
        records, counts = self._wall.tables.take_denials(
            edge_sync.ADDRESSES_IN_A_REPORT
        )
        found = []
        for record, count in zip(records, counts.tolist(), strict=True):
            address = layout.unpacked(record["address"].tobytes())
            project_id = self._wall.projects.ids.get(int(record["project"]), "")
            some = examples[address][: edge_sync.DENIALS_OF_AN_ADDRESS]
            found.append(Drops(address, project_id, count, some))
        return found

    def _sum(self) -> int:
        return int(self._wire.tallies["packets"].sum())

    def _sample(self, share: float) -> None:
        self._share = share
        self._wire.configure(sample_below=int(share * 2**32))

    def _take(self, samples: layout.Array) -> Iterator[tuple[Traffic, int]]:
        """The most frequent first."""
        fresh = np.flatnonzero(samples["is_fresh"])
        found = collections.Counter(samples[fresh].tolist())
        samples["is_fresh"][fresh] = False
        for (own, peer, protocol, port, length, _), count in found.most_common():
            address, source = layout.unpacked(own), layout.unpacked(peer)
            # A sample that was read while it was being written may have any length.
            length = min(length, 128 if ":" in source else 32)
            first = ipaddress.ip_network((source, length), strict=False).network_address
            yield Traffic(address, str(first), protocol, port), count
