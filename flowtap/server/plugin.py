"""Where Neutron calls FlowTap: API requests, port events, RPC and periodic work."""

from typing import Any

from neutron_lib import rpc as n_rpc
from neutron_lib.callbacks import events, registry, resources
from neutron_lib.services import base
from oslo_config import cfg

from flowtap import sync
from flowtap.server import (
    config,
    convergence,
    definition,
    extensions,
    outbox,
    parking,
    quota,
    rpc,
)
from flowtap.server.alerts import retention
from flowtap.server.alerts.calls import AlertCalls
from flowtap.server.books.calls import BookCalls
from flowtap.server.contracts.calls import ContractCalls
from flowtap.server.db import addressing, dues, schema
from flowtap.server.db.news import News
from flowtap.server.edges.calls import EdgeCalls
from flowtap.server.edges.events import EdgeEvents
from flowtap.server.links.calls import LinkCalls
from flowtap.server.logs.calls import LogCalls
from flowtap.server.monitors.calls import MonitorCalls
from flowtap.server.neutron_private import PeriodicWorker, append_api_extensions_path
from flowtap.server.policies import orphans
from flowtap.server.policies.calls import PolicyCalls
from flowtap.server.sinks import couriers
from flowtap.server.sinks.calls import SinkCalls
from flowtap.server.sweep import Sweep


@registry.has_registry_receivers
class FlowTapPlugin(
    AlertCalls,
    BookCalls,
    ContractCalls,
    EdgeCalls,
    EdgeEvents,
    LinkCalls,
    LogCalls,
    MonitorCalls,
    PolicyCalls,
    SinkCalls,
    base.ServicePluginBase,
):
    supported_extension_aliases = [definition.ALIAS]

    __native_bulk_support = True
    __native_pagination_support = True
    __native_sorting_support = True
    __filter_validation_support = True

    def __init__(self) -> None:
        super().__init__()
        config.register()
        schema.require()
        quota.register()
        if parking.is_in_use():
            parking.begin()
        append_api_extensions_path(list(extensions.__path__))
        for sweep, interval, name in (
            (Sweep(), cfg.CONF.flowtap.sweep_interval, "FlowTap sweep"),
            (orphans.sweep, orphans.SWEEP_SECONDS, "FlowTap orphan sweep"),
            (couriers.Couriers(), couriers.ROUND_SECONDS, "FlowTap sinks"),
        ):
            self.add_worker(  # type: ignore[no-untyped-call]
                PeriodicWorker(sweep, interval, interval, desc=name)
            )
        self.add_worker(retention.Worker())  # type: ignore[no-untyped-call]

    @classmethod
    def get_plugin_type(cls) -> str:
        return definition.ALIAS

    def get_plugin_description(self) -> str:
        return definition.DESCRIPTION

    def start_rpc_listeners(self) -> Any:
        self._connection = n_rpc.Connection()
        self._connection.create_consumer(
            sync.SERVER_TOPIC, [rpc.Endpoint()], fanout=False
        )
        return self._connection.consume_in_threads()

    @registry.receives(resources.PORT, [events.AFTER_UPDATE, events.AFTER_DELETE])
    def _port_changed(
        self, resource: str, event: str, trigger: Any, payload: Any
    ) -> None:
        with convergence.left_to_sweep():
            convergence.follow_ports([payload.resource_id])
            # Isolated ports must know their network's routers and DHCP servers.
            port = payload.latest_state
            if port["device_owner"] in addressing.SERVING_OWNERS:
                dues.note(dues.Cause.NETWORK, port["network_id"])

    @registry.receives(resources.NETWORK, [events.AFTER_UPDATE])
    @registry.receives(resources.SUBNET, [events.AFTER_UPDATE])
    def _network_changed(
        self, resource: str, event: str, trigger: Any, payload: Any
    ) -> None:
        with convergence.left_to_sweep():
            network_id = payload.latest_state.get("network_id", payload.resource_id)
            dues.note(dues.Cause.NETWORK, network_id)

    @registry.receives(resources.AGENT, [events.AFTER_CREATE, events.AFTER_UPDATE])
    def _agent_reported(
        self, resource: str, event: str, trigger: Any, payload: Any
    ) -> None:
        """An agent that has just started may have gained or lost the extension."""
        if (payload.desired_state or {}).get("start_flag"):
            with convergence.left_to_sweep():
                dues.note(dues.Cause.HOST, payload.desired_state["host"])

    @registry.receives(resources.TRUNK, [events.AFTER_CREATE, events.AFTER_DELETE])
    @registry.receives(resources.SUBPORTS, [events.AFTER_CREATE, events.AFTER_DELETE])
    def _trunk_changed(
        self, resource: str, event: str, trigger: Any, payload: Any
    ) -> None:
        trunk = payload.latest_state
        subports = [*trunk.sub_ports, *payload.metadata.get("subports", ())]
        with convergence.left_to_sweep():
            convergence.follow_ports({trunk.port_id, *(s.port_id for s in subports)})
            outbox.send(News(closings={trunk.port_id}))
