"""Prometheus metrics of the agent."""

import collections
from collections.abc import Iterator

import prometheus_client
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from flowtap.model.contract import Status
from flowtap_agent.enforcer import Enforcer
from flowtap_agent.health.probing import Probing
from flowtap_agent.sync.server import ServerLink


class _Metrics(Collector):
    def __init__(self, enforcer: Enforcer, probing: Probing, link: ServerLink) -> None:
        self._enforcer = enforcer
        self._probing = probing
        self._link = link

    def collect(self) -> Iterator[Metric]:
        enforcer = self._enforcer
        statuses = collections.Counter(
            finding.status
            for report in enforcer.reports().values()
            for finding in report.contracts
        )
        contracts = GaugeMetricFamily(
            "flowtap_contracts", "Contracts on this node's ports.", labels=["status"]
        )
        for status in Status:
            contracts.add_metric([status], statuses[status])
        yield contracts

        packets = CounterMetricFamily(
            "flowtap_packets",
            "Frames that a contract matched.",
            labels=["direction", "outcome"],
        )
        for labels, total in list(enforcer.ledger.totals.items()):
            packets.add_metric(labels, total)
        yield packets

        tunnels = GaugeMetricFamily(
            "flowtap_tunnel_up",
            "Whether probes of this size come back from another node.",
            labels=["peer", "frame_bytes"],
        )
        for (address, size), crosses in self._probing.tunnels.crosses.items():
            tunnels.add_metric([address, str(size)], crosses)
        yield tunnels

        members = GaugeMetricFamily(
            "flowtap_member_up",
            "Whether a monitor's member answers this node's probes.",
            labels=["port_id"],
        )
        for port_id, alive in self._probing.members.alive.items():
            members.add_metric([port_id], alive)
        yield members

        reconciler = enforcer.reconciler
        yield GaugeMetricFamily(
            "flowtap_flows", "OpenFlow flows installed.", reconciler.flow_count
        )
        yield CounterMetricFamily(
            "flowtap_switch_rewrites",
            "Times that all flows were written: at start, and after any was lost.",
            reconciler.rewrites,
        )
        yield GaugeMetricFamily(
            "flowtap_last_check_in_timestamp_seconds",
            "When the server last confirmed this node's contracts.",
            self._link.last_check_in,
        )


def serve(
    address: str, port: int, enforcer: Enforcer, probing: Probing, link: ServerLink
) -> None:
    registry = prometheus_client.CollectorRegistry()
    registry.register(_Metrics(enforcer, probing, link))
    prometheus_client.start_http_server(port, address, registry)
