"""Where Neutron calls FlowTap: API requests, port events, RPC and periodic work."""

from collections.abc import Callable
from typing import Any, TypeVar

from neutron import policy, worker
from neutron.api import extensions as api_extensions
from neutron.objects.base import Pager
from neutron_lib import rpc as n_rpc
from neutron_lib.callbacks import events, registry, resources
from neutron_lib.db import api as db_api
from neutron_lib.services import base
from oslo_config import cfg

from flowtap import sync
from flowtap.model.contract import Status
from flowtap.server import config, convergence, errors, extensions, quota, rpc
from flowtap.server.alerts import retention
from flowtap.server.alerts.calls import AlertCalls
from flowtap.server.api import values
from flowtap.server.contracts import counters, definition
from flowtap.server.contracts import db as contracts_db
from flowtap.server.contracts.db import View
from flowtap.server.contracts.objects import FlowTap
from flowtap.server.db import schema
from flowtap.server.db.news import News
from flowtap.server.links.calls import LinkCalls
from flowtap.server.monitors.calls import MonitorCalls
from flowtap.server.policies import orphans
from flowtap.server.policies.calls import PolicyCalls

_T = TypeVar("_T")


@registry.has_registry_receivers
class FlowTapPlugin(
    AlertCalls, LinkCalls, MonitorCalls, PolicyCalls, base.ServicePluginBase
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
        api_extensions.append_api_extensions_path(list(extensions.__path__))
        for sweep, interval, name in (
            (convergence.sweep, cfg.CONF.flowtap.sweep_interval, "FlowTap sweep"),
            (orphans.sweep, orphans.SWEEP_SECONDS, "FlowTap orphan sweep"),
        ):
            self.add_worker(  # type: ignore[no-untyped-call]
                worker.PeriodicWorker(sweep, interval, interval, desc=name)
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

    def create_flowtap(self, context: Any, flowtap: dict[str, Any]) -> View:
        return self.create_flowtap_bulk(context, {"flowtaps": [flowtap]})[0]

    def create_flowtap_bulk(self, context: Any, flowtaps: dict[str, Any]) -> list[View]:
        requests = [_request(item) for item in flowtaps["flowtaps"]]
        views: list[View] = _write(lambda: contracts_db.create(context, requests))
        _recheck(views)
        return views

    def update_flowtap(self, context: Any, id: str, flowtap: dict[str, Any]) -> View:
        request = _request(flowtap)
        view: View = _write(lambda: contracts_db.update(context, id, request))
        _recheck([view])
        return view

    def delete_flowtap(self, context: Any, id: str) -> None:
        convergence.announce(contracts_db.delete(context, id))

    @db_api.retry_if_session_inactive()
    def get_flowtap(
        self, context: Any, id: str, fields: list[str] | None = None
    ) -> View:
        # Also here, so that status is true even if only the API is running.
        convergence.notice_silence()
        return FlowTap.find(context, id).view(fields)

    @db_api.retry_if_session_inactive()
    def get_flowtaps(
        self,
        context: Any,
        filters: dict[str, list[Any]] | None = None,
        fields: list[str] | None = None,
        sorts: list[tuple[str, bool]] | None = None,
        limit: int | None = None,
        marker: str | None = None,
        page_reverse: bool = False,
    ) -> list[View]:
        filters = filters or {}
        values.check_filters(filters)
        if "member_id" in filters:
            own = {"project_id": context.project_id}
            policy.enforce(context, "get_flowtap:member_id", own)
        convergence.notice_silence()
        with db_api.CONTEXT_READER.using(context):
            if marker:
                FlowTap.find(context, marker)  # Or the list would start over.
            pager = Pager(sorts, limit, page_reverse, marker)
            found = FlowTap.get_objects(
                context, _pager=pager, validate_filters=False, **filters
            )
            return [contract.view(fields) for contract in found]

    def stats(self, context: Any, id: str) -> dict[str, Any]:
        # Neutron applies no policy to a member action that reads.
        contract = self.get_flowtap(context, id)
        if not policy.check(context, "get_flowtap", contract):
            raise errors.FlowTapNotFound(id=id)
        policy.enforce(context, "get_flowtap_stats", contract)
        return {"stats": counters.totals(context, contract["id"])}


def _request(body: dict[str, Any]) -> dict[str, Any]:
    request = values.given(body[definition.RESOURCE_NAME])
    values.tags(request.get("tags", []))
    return request


def _write(transaction: Callable[[], tuple[_T, News]]) -> _T:
    reclaimed = set()
    while True:
        try:
            result, news = transaction()
        except errors.FlowTapVlansExhausted as full:
            if full.port_id in reclaimed:
                raise
            reclaimed.add(full.port_id)
            convergence.reclaim_vlans(full.port_id)
        else:
            convergence.announce(news)
            return result


def _recheck(views: list[View]) -> None:
    """A port that changed during the transaction raised its event too early.

    A contract in BUILD awaits a report, and taking that reads its ports again.
    """
    at_rest = [view for view in views if view["status"] != Status.BUILD]
    with convergence.left_to_sweep():
        convergence.catch_up(contracts_db.ports_of(at_rest))
