"""Read the contracts that policies own."""

from collections.abc import Collection
from typing import Any

from flowtap.client.api import Client
from flowtap.client.resources import FlowTap
from ftc.cloud import listing
from ftc.cloud.session import failing_as
from ftc.compile.contract import ATTRIBUTES, Stored, stored_of
from ftc.placement import slices
from ftc.scope import Scope


def owned(client: Client, scope: Scope, owners: Collection[str] | None) -> list[Stored]:
    """The contracts of these owners in the scope, or of any owner for None.

    Each is as its policy asked for it, however placement has divided it.
    """
    if owners is not None and not owners:
        return []
    found = listed(client, scope, **({} if owners is None else {"owner": list(owners)}))
    return slices.fold(s for s in found if owners is None or s.contract.owner in owners)


def listed(client: Client, scope: Scope, **filters: Any) -> list[Stored]:
    """The scope's contracts that have an owner, each slice by itself."""
    filters["fields"] = [name for name in ATTRIBUTES if name != "member_id"]
    if scope.project_id is not None:
        filters["project_id"] = scope.project_id
    with failing_as("list the contracts"), client.extension_required():
        items = listing.pages(
            client.connection.network, "/flowtaps", "flowtaps", **filters
        )
        # ftc may delete whatever this returns, so it checks the filters again instead
        # of trusting the server.
        return [
            stored_of(item)
            for item in items
            if item["owner"]
            and scope.holds(item["project_id"])
            and (scope.admin or not item["provider"])
        ]


def as_stored(flowtap: FlowTap) -> Stored:
    """Without its member, which an admin's token shows also in a member's scope."""
    names = {*ATTRIBUTES, "rules"} - {"member_id"}
    return stored_of({name: getattr(flowtap, name) for name in names})
