"""Hear of all in Neutron that bears on what a public address admits."""

from collections.abc import Collection
from typing import Any

from neutron_lib import context as n_context
from neutron_lib.callbacks import events, registry, resources
from neutron_lib.db import api as db_api

from flowtap.server import convergence
from flowtap.server.edges import changes
from flowtap.server.edges.changes import Cause, Change

_ALL = [events.AFTER_CREATE, events.AFTER_UPDATE, events.AFTER_DELETE]
# neutron-lib has no name for it.
_PORT_FORWARDING = "port_forwarding"


def note(found: Collection[Change]) -> None:
    """One that is lost is made good by a shard's next pass over all addresses."""
    if found:
        with convergence.left_to_sweep():
            _store(found)


@db_api.retry_db_errors
def _store(found: Collection[Change]) -> None:
    with db_api.CONTEXT_WRITER.using(n_context.get_admin_context()) as session:
        changes.note(session, found)


class EdgeEvents:
    @registry.receives(resources.PORT, _ALL)
    def _port_for_edges(
        self, resource: str, event: str, trigger: Any, payload: Any
    ) -> None:
        old = payload.states[0] if event == events.AFTER_UPDATE else {}
        note(changes.of_port(old, payload.latest_state))

    @registry.receives(resources.FLOATING_IP, _ALL)
    def _floating_ip(
        self, resource: str, event: str, trigger: Any, payload: Any
    ) -> None:
        state = payload.latest_state
        note(
            [changes.place(state["floating_network_id"], state["floating_ip_address"])]
        )

    @registry.receives(_PORT_FORWARDING, _ALL)
    def _forwarding(
        self, resource: str, event: str, trigger: Any, payload: Any
    ) -> None:
        note([(Cause.FLOATING_IP, payload.latest_state.floatingip_id)])

    @registry.receives(resources.SECURITY_GROUP_RULE, _ALL)
    def _group_rule(
        self, resource: str, event: str, trigger: Any, payload: Any
    ) -> None:
        note(
            [
                (
                    Cause.GROUP,
                    (payload.latest_state or payload.metadata)["security_group_id"],
                )
            ]
        )

    @registry.receives(resources.ADDRESS_GROUP, [events.AFTER_UPDATE])
    def _address_group(
        self, resource: str, event: str, trigger: Any, payload: Any
    ) -> None:
        note([(Cause.REMOTE, payload.resource_id)])

    @registry.receives(resources.SUBNET, _ALL)
    @registry.receives(resources.SUBNETPOOL_ADDRESS_SCOPE, _ALL)
    @registry.receives(resources.ROUTER_GATEWAY, _ALL)
    @registry.receives(resources.ROUTER_INTERFACE, _ALL)
    def _subnets(self, resource: str, event: str, trigger: Any, payload: Any) -> None:
        note([(Cause.SUBNETS, "")])
