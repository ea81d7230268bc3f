"""The client's methods that shut a port in, and let it out again."""

import ipaddress
from collections.abc import Iterable
from typing import Any

from openstack import exceptions

from flowtap.client.calls.contracts import ContractCalls
from flowtap.client.resources import FlowTap, FlowTapMonitor
from flowtap.model import limits, rules
from flowtap.model.contract import Action, Direction
from flowtap.model.monitor import Mode

#: Of a quarantine's contracts.
OWNER = "flowtap:quarantine"
_SSH = range(22, 23)
_RESPONDERS = "responders"


class QuarantineCalls(ContractCalls):
    def quarantine(
        self,
        port: Any,
        allow_ssh_from: Iterable[str] = (),
        evidence: FlowTapMonitor | None = None,
    ) -> FlowTap:
        """Shut in a port of openstacksdk's, and return the contract that does it.

        For a port that is in quarantine already, these terms replace the earlier ones.
        """
        wanted = _rules(allow_ssh_from)
        if evidence is not None and evidence.mode != Mode.PASSIVE:
            raise exceptions.InvalidRequest(
                f"The {evidence.label} is {evidence.mode}, so it takes no copies. Give "
                "a passive monitor for the evidence."
            )
        found = list(self.flowtaps(src_port_id=port.id, provider=False))
        wall = next((c for c in found if c.action == Action.QUARANTINE), None)
        copies = [c for c in found if c.owner == OWNER and c.action == Action.FORWARD]
        common = {"src_port_id": port.id, "project_id": port.project_id, "owner": OWNER}
        # It is the last that a frame from the VM meets, so copies show what is tried.
        outermost = {"action": Action.QUARANTINE.value, "order": limits.ORDERS[-1]}
        new = (
            []
            if wall
            else [common | outermost | {"name": "quarantine", "rules": wanted}]
        )
        if evidence and not any(c.monitor_id == evidence.id for c in copies):
            alike = (c.order for c in found if c.monitor_id == evidence.id)
            new.append(
                common
                | {"name": "evidence", "monitor_id": evidence.id}
                | {"direction": Direction.EGRESS.value, "order": next(alike, 1)}
            )
        made = self.create_flowtaps(new)
        for copy in copies:
            if evidence is None or copy.monitor_id != evidence.id:
                self.delete_flowtap(copy)
        if wall is None:
            return made[0]
        return self.update_flowtap(wall, rules=wanted, admin_state_up=True)

    def release(self, port_id: str) -> list[FlowTap]:
        """Undo `quarantine`, and return the contracts that it has deleted."""
        found = self.flowtaps(src_port_id=port_id, provider=False)
        ours = [c for c in found if c.action == Action.QUARANTINE or c.owner == OWNER]
        # The copies go first, or they would have traffic that is no longer shut in.
        for contract in sorted(ours, key=lambda c: c.action == Action.QUARANTINE):
            self.delete_flowtap(contract)
        return ours


def _rules(allow_ssh_from: Iterable[str]) -> dict[str, Any]:
    networks = tuple(map(_network, allow_ssh_from))
    ssh = rules.ConnectionRule(
        direction=rules.Direction.IN,
        peer=_RESPONDERS,
        port=_SSH,
        protocol=rules.Transport.TCP,
    )
    return rules.to_json(
        rules.Rules(
            service="quarantined",
            services={_RESPONDERS: networks},
            connections=(ssh,) if networks else (),
        )
    )


def _network(text: str) -> rules.Network:
    try:
        return ipaddress.ip_network(text.strip())
    except ValueError as error:
        raise exceptions.InvalidRequest(
            f"Cannot allow SSH from {text!r}: {error}. Give an address such as "
            "203.0.113.7, or a network such as 203.0.113.0/24."
        ) from None
