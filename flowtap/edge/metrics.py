"""Prometheus metrics of a shard."""

from collections.abc import Iterator

import prometheus_client
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from flowtap.edge.layout import OUTCOMES
from flowtap.edge.shard import Shard
from flowtap.model.rules import Mode


class _Metrics(Collector):
    def __init__(self, shard: Shard) -> None:
        self._shard = shard

    def collect(self) -> Iterator[Metric]:
        shard, counts = self._shard, self._shard.tally.packets()
        packets = CounterMetricFamily(
            "flowtap_edge_packets", "Frames that the wire judged.", labels=["outcome"]
        )
        for outcome in OUTCOMES:
            packets.add_metric([outcome], counts[outcome])
        yield packets
        for name, text in (
            ("dropped", "Frames that were dropped. In audit mode none is."),
            ("unlearned", "Outbound packets whose project had no room for a flow."),
        ):
            yield CounterMetricFamily(f"flowtap_edge_{name}", text, counts[name])
        tables = shard.wall.tables
        for name, text, value in (
            (
                "enforcing",
                "Whether all rules are enforced.",
                shard.mode is Mode.ENFORCE,
            ),
            ("addresses", "Addresses that have a record.", len(tables.live())),
            ("table_bytes", "Memory of the rules' tables.", tables.nbytes),
            ("flows", "Flows that are remembered.", shard.wall.projects.flows),
            ("last_answer_timestamp_seconds", "Of Neutron.", shard.answered_at),
        ):
            yield GaugeMetricFamily(f"flowtap_edge_{name}", text, value)


def serve(address: str, port: int, shard: Shard) -> None:
    registry = prometheus_client.CollectorRegistry()
    registry.register(_Metrics(shard))
    prometheus_client.start_http_server(port, address, registry)
