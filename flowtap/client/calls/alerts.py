"""The client's methods for alerts."""

import contextlib
import itertools
import logging
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from keystoneauth1.exceptions import ConnectionError as Unreachable
from openstack import exceptions
from openstack.connection import Connection

from flowtap.client.calls.collection import Collection
from flowtap.client.resources import FlowTapAlert
from flowtap.model.limits import ALERTS_IN_A_REQUEST

LOG = logging.getLogger(__name__)

_FOLLOW_SECONDS = 0.5


class AlertCalls:
    connection: Connection

    @property
    def _alerts(self) -> Collection[FlowTapAlert]:
        return Collection(self.connection, FlowTapAlert)

    def create_alerts(self, data: Iterable[Mapping[str, Any]]) -> list[FlowTapAlert]:
        """For a member's daemon. Those of ports no longer its own are left out."""
        stored, rest = [], iter(data)
        while some := list(itertools.islice(rest, ALERTS_IN_A_REQUEST)):
            # The server answers so when none of the alerts matches an assignment.
            with contextlib.suppress(exceptions.ConflictException):
                stored += self._alerts.create_many(some)
        return stored

    def alerts(self, **filters: Any) -> Iterator[FlowTapAlert]:
        """As `flowtaps`, in rising ``seq``. ``since_seq`` gives what came after."""
        return self._alerts.each(filters)

    def follow_alerts(
        self, since_seq: int = 0, **filters: Any
    ) -> Iterator[FlowTapAlert]:
        """As `alerts`, and then each new or repeated one. It outlasts an outage."""
        is_away = False
        while True:
            try:
                for alert in self.alerts(since_seq=since_seq, **filters):
                    since_seq = alert.seq
                    yield alert
                is_away = False
            except (Unreachable, exceptions.HttpException) as error:
                if (getattr(error, "status_code", None) or 500) < 500:
                    raise
                if not is_away:
                    LOG.warning("Neutron does not answer, and will be asked again")
                is_away = True
            time.sleep(_FOLLOW_SECONDS)

    def latest_alerts(self, count: int, **filters: Any) -> list[FlowTapAlert]:
        """The last ``count`` that `alerts` would give."""
        backwards = self.alerts(sort_key="seq", sort_dir="desc", limit=count, **filters)
        return list(itertools.islice(backwards, count))[::-1]

    def get_alert(self, alert: FlowTapAlert | str) -> FlowTapAlert:
        return self._alerts.get(alert)

    def delete_alert(
        self, alert: FlowTapAlert | str, ignore_missing: bool = True
    ) -> None:
        self._alerts.delete(alert, ignore_missing)
