"""Store pods' alerts, each once, however often it is reported."""

import datetime
import hashlib
import json
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa
from neutron_lib.db import api as db_api
from oslo_utils import timeutils

from flowtap.model import limits
from flowtap.server.alerts import db as alerts_db
from flowtap.server.db import listing, locks
from flowtap.server.pods.definition import Report
from flowtap.server.pods.models import FlowTapPodReceipt as Receipt

# Kubernetes keeps an Event for an hour by default.
_KEPT = datetime.timedelta(days=7)


@db_api.retry_if_session_inactive()
def store(context: Any, reports: Sequence[Report], most: int) -> list[listing.View]:
    """A report has its series' whole count so far, and only what is new is added."""
    ids = [_id(report) for report in reports]
    now, news = timeutils.utcnow(), []
    with db_api.CONTEXT_WRITER.using(context) as session:
        locks.lock(session, Receipt.id, set(ids))
        alerts_db.lock(session)
        receipts = locks.locked_rows(session, Receipt.id, set(ids))
        for id, report in zip(ids, reports, strict=True):
            receipt = receipts[id]
            receipt.project_id, receipt.seen_at = report["project_id"], now
            if (count := report["count"] - receipt.count) > 0:
                receipt.count = report["count"]
                news.append(alerts_db.BLANK | report | {"count": count})
        return alerts_db.store(context, news, most) if news else []


def evict(project_id: str) -> None:
    own = sa.select(Receipt.id).filter_by(project_id=project_id)
    oldest = own.order_by(Receipt.seen_at.desc()).offset(limits.POD_SERIES)
    listing.delete_all(Receipt, oldest)


def delete_project(project_id: str) -> None:
    listing.delete_all(Receipt, sa.select(Receipt.id).filter_by(project_id=project_id))


def delete_old() -> None:
    is_old = Receipt.seen_at < timeutils.utcnow() - _KEPT
    listing.delete_all(Receipt, sa.select(Receipt.id).where(is_old))


def _id(report: Report) -> str:
    key = [report[name] for name in ("project_id", "pod", "pod_uid", "series")]
    return hashlib.sha256(json.dumps(key).encode()).hexdigest()
