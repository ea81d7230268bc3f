"""Delete the alerts and links that have grown old, and those of deleted projects."""

import datetime
import threading
from typing import Any

import oslo_messaging
from neutron_lib import context as n_context
from oslo_config import cfg

from flowtap.server import convergence
from flowtap.server.alerts import db
from flowtap.server.links import db as links_db
from flowtap.server.neutron_private import PeriodicWorker
from flowtap.server.pods import db as pods_db
from flowtap.server.policies import judgements
from flowtap.server.sinks import db as sinks_db

_SWEEP_SECONDS = 3600
_FIRST_SWEEP_SECONDS = 10
# A queue of our own, so that Keystone's other listeners still get every message.
_POOL = "flowtap-alerts"


class Worker(PeriodicWorker):
    def __init__(self) -> None:
        super().__init__(
            sweep, _SWEEP_SECONDS, _FIRST_SWEEP_SECONDS, desc="FlowTap alert retention"
        )
        self._listener: threading.Thread | None = None

    def start(self, **kwargs: Any) -> None:
        super().start(**kwargs)
        if self._listener is None and cfg.CONF.flowtap.keystone_topic:
            # In a thread, since it blocks for as long as the broker is away.
            self._listener = threading.Thread(target=_listen, daemon=True)
            self._listener.start()


def sweep() -> None:
    if days := cfg.CONF.flowtap.alert_days:
        with convergence.left_to_sweep():
            db.delete_unchanged_for(datetime.timedelta(days=days))
    with convergence.left_to_sweep():
        links_db.delete_unseen_for(datetime.timedelta(days=cfg.CONF.flowtap.link_days))
    with convergence.left_to_sweep():
        judgements.forget_deleted()
    with convergence.left_to_sweep():
        pods_db.delete_old()


class _Keystone:
    filter_rule = oslo_messaging.NotificationFilter(
        event_type=r"^identity\.project\.deleted$"
    )

    def info(
        self, context: Any, publisher: str, event: str, payload: Any, metadata: Any
    ) -> None:
        project_id = str(payload["resource_info"])
        sinks_db.delete_project(n_context.get_admin_context(), project_id)
        for table in (db, links_db, pods_db):
            table.delete_project(project_id)


def _listen() -> None:
    options = cfg.CONF.flowtap
    target = oslo_messaging.Target(
        exchange=options.keystone_exchange, topic=options.keystone_topic
    )
    transport = oslo_messaging.get_notification_transport(cfg.CONF)
    oslo_messaging.get_notification_listener(
        transport, [target], [_Keystone()], pool=_POOL
    ).start(override_pool_size=1)
