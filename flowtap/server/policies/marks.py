"""``/v2.0/flowtap-marks``, by which a project learns what it must list again."""

from typing import Any

from sqlalchemy.orm import Session

from flowtap.server import convergence
from flowtap.server.books import db as books
from flowtap.server.core.world import fingerprint
from flowtap.server.neutron_private import access
from flowtap.server.policies import heartbeats, stamps


def of_caller(context: Any) -> dict[str, Any]:
    access.enforce(context, "get_flowtap_marks", {"project_id": context.project_id})
    return {"marks": convergence.read(_marks, context.project_id)}


def _marks(session: Session, project_id: str) -> dict[str, str]:
    ports = sorted(stamps.sums(session, "ports", project_id).items())
    revisions = sorted(books.revisions(session, project_id).items())
    return {
        "tables": fingerprint(ports, heartbeats.mark_of_the_rest(session, project_id))[
            :16
        ],
        "contracts": heartbeats.mark_of_contracts(session, project_id),
        "books": fingerprint(revisions)[:16],
    }
