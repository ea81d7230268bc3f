"""The client's methods for whoever speaks for a project's pods."""

from collections.abc import Mapping, Sequence
from typing import Any

from openstack.connection import Connection

from flowtap.client.calls.collection import request_json


class PodCalls:
    connection: Connection

    def report_pods(
        self,
        alerts: Sequence[Mapping[str, Any]] = (),
        links: Sequence[Mapping[str, Any]] = (),
    ) -> None:
        """Up to 1,000 of each. Counts are running totals, so a repeat adds nothing."""
        body = {"alerts": list(alerts), "links": list(links)}
        request_json(self.connection, "POST", "/flowtap-pod-reports", json=body)

    def marks(self) -> dict[str, str]:
        """Values that change with the project's tables, contracts and books."""
        return dict(request_json(self.connection, "GET", "/flowtap-marks")["marks"])
