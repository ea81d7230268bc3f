"""Read the contracts that policies own."""

from collections.abc import Collection

from flowtap.client.api import Client
from flowtap.client.resources import FlowTap
from ftc.cloud.session import failing_as
from ftc.contract import FIELDS, Contract, Stored, rules_text
from ftc.scope import Scope


def owned(client: Client, scope: Scope, owners: Collection[str] | None) -> list[Stored]:
    """The contracts of these owners in the scope, or of any owner for None."""
    filters: dict[str, object] = {}
    if owners is not None:
        filters["owner"] = list(owners)
    if scope.project_id is not None:
        filters["project_id"] = scope.project_id
    with failing_as("list the contracts"):
        # Whatever this returns may be deleted, so it relies on no server's filter.
        return [
            as_stored(flowtap)
            for flowtap in client.flowtaps(**filters)
            if flowtap.owner
            and (owners is None or flowtap.owner in owners)
            and scope.holds(flowtap.project_id)
            and (scope.admin or not flowtap.provider)
        ]


def as_stored(flowtap: FlowTap) -> Stored:
    given = {n: value for n in FIELDS if (value := getattr(flowtap, n)) is not None}
    given["exclude"] = tuple(sorted(given.get("exclude", ())))
    given.setdefault("dst_port_id", "")
    if "rules" in given:
        given["rules"] = rules_text(given["rules"])
    detail = flowtap.status_detail or ""
    return Stored(flowtap.id, Contract(**given), flowtap.status, detail)
