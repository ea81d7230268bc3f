"""Tempest's service clients for FlowTap's resources. Each returns the whole body."""

import json
from typing import Any

from tempest.lib.common import rest_client
from tempest.lib.services.network import base

Body = dict[str, Any]


class _Client(base.BaseNetworkClient):
    def _update(self, uri: str, body: Body, revision: int | None) -> Any:
        headers = self.get_headers()
        if revision is not None:
            headers["If-Match"] = f"revision_number={revision}"
        response, text = self.put(self.uri_prefix + uri, json.dumps(body), headers)
        self.expected_success(200, response.status)
        return rest_client.ResponseBody(response, json.loads(text))


class ContractsClient(_Client):
    def create_contract(self, **attributes: Any) -> Any:
        return self.create_resource("/flowtaps", {"flowtap": attributes})

    def create_contracts(self, contracts: list[Body]) -> Any:
        return self.create_resource("/flowtaps", {"flowtaps": contracts})

    def list_contracts(self, **filters: Any) -> Any:
        return self.list_resources("/flowtaps", **filters)

    def show_contract(self, id: str, **fields: Any) -> Any:
        return self.show_resource(f"/flowtaps/{id}", **fields)

    def show_stats(self, id: str) -> Any:
        return self.show_resource(f"/flowtaps/{id}/stats")

    def update_contract(
        self, id: str, if_revision: int | None = None, **attributes: Any
    ) -> Any:
        return self._update(f"/flowtaps/{id}", {"flowtap": attributes}, if_revision)

    def replace_tags(self, id: str, tags: list[str]) -> Any:
        return self.update_resource(f"/flowtaps/{id}/tags", {"tags": tags})

    def delete_tag(self, id: str, tag: str) -> Any:
        return self.delete_resource(f"/flowtaps/{id}/tags/{tag}")

    def delete_contract(self, id: str) -> Any:
        return self.delete_resource(f"/flowtaps/{id}")


class MonitorsClient(_Client):
    def create_monitor(self, **attributes: Any) -> Any:
        body = {"flowtap_monitor": attributes}
        return self.create_resource("/flowtap-monitors", body)

    def list_monitors(self, **filters: Any) -> Any:
        return self.list_resources("/flowtap-monitors", **filters)

    def show_monitor(self, id: str, **fields: Any) -> Any:
        return self.show_resource(f"/flowtap-monitors/{id}", **fields)

    def update_monitor(
        self, id: str, if_revision: int | None = None, **attributes: Any
    ) -> Any:
        body = {"flowtap_monitor": attributes}
        return self._update(f"/flowtap-monitors/{id}", body, if_revision)

    def delete_monitor(self, id: str) -> Any:
        return self.delete_resource(f"/flowtap-monitors/{id}")


def _members(monitor_id: str, *more: str) -> str:
    return "/".join(["/flowtap-monitors", monitor_id, "members", *more])


class MembersClient(_Client):
    def create_member(self, monitor_id: str, **attributes: Any) -> Any:
        return self.create_resource(_members(monitor_id), {"member": attributes})

    def list_members(self, monitor_id: str, **filters: Any) -> Any:
        return self.list_resources(_members(monitor_id), **filters)

    def show_member(self, monitor_id: str, id: str, **fields: Any) -> Any:
        return self.show_resource(_members(monitor_id, id), **fields)

    def update_member(self, monitor_id: str, id: str, **attributes: Any) -> Any:
        return self.update_resource(_members(monitor_id, id), {"member": attributes})

    def delete_member(self, monitor_id: str, id: str) -> Any:
        return self.delete_resource(_members(monitor_id, id))

    def show_assignments(self, monitor_id: str, id: str, **query: Any) -> Any:
        return self.show_resource(_members(monitor_id, id, "assignments"), **query)

    def report_load(self, monitor_id: str, id: str, **report: Any) -> Any:
        uri = _members(monitor_id, id, "report")
        return self.update_resource(uri, {"report": report})


class PoliciesClient(_Client):
    def create_policy(self, **attributes: Any) -> Any:
        return self.create_resource("/flowtap-policies", {"flowtap_policy": attributes})

    def list_policies(self, **filters: Any) -> Any:
        return self.list_resources("/flowtap-policies", **filters)

    def show_policy(self, id: str, **fields: Any) -> Any:
        return self.show_resource(f"/flowtap-policies/{id}", **fields)

    def update_policy(
        self, id: str, if_revision: int | None = None, **attributes: Any
    ) -> Any:
        body = {"flowtap_policy": attributes}
        return self._update(f"/flowtap-policies/{id}", body, if_revision)

    def report_status(self, id: str, **report: Any) -> Any:
        uri = f"/flowtap-policies/{id}/report_policy_status"
        return self.update_resource(uri, {"report": report})

    def delete_policy(self, id: str) -> Any:
        return self.delete_resource(f"/flowtap-policies/{id}")


class AlertsClient(_Client):
    def create_alert(self, **attributes: Any) -> Any:
        return self.create_resource("/flowtap-alerts", {"flowtap_alert": attributes})

    def create_alerts(self, alerts: list[Body]) -> Any:
        return self.create_resource("/flowtap-alerts", {"flowtap_alerts": alerts})

    def list_alerts(self, **filters: Any) -> Any:
        return self.list_resources("/flowtap-alerts", **filters)

    def show_alert(self, id: str, **fields: Any) -> Any:
        return self.show_resource(f"/flowtap-alerts/{id}", **fields)

    def delete_alert(self, id: str) -> Any:
        return self.delete_resource(f"/flowtap-alerts/{id}")
