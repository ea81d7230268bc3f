"""A user who makes resources for a test, and has them deleted after it."""

from collections.abc import Callable
from typing import Any

from tempest import config
from tempest.lib.common.utils import data_utils, test_utils

from flowtap_tempest_plugin import clients
from flowtap_tempest_plugin.clients import Body

CONF = config.CONF


def new_name(kind: str) -> str:
    return str(data_utils.rand_name(kind, prefix=CONF.resource_name_prefix))


class Actor:
    """Tests make everything through these methods, even what must be refused."""

    def __init__(
        self,
        manager: Any,
        add_cleanup: Callable[..., None],
        usual_network: Callable[[], str] | None = None,
    ) -> None:
        self.project_id: str = manager.credentials.project_id
        self.networks = manager.networks_client
        self.subnets = manager.subnets_client
        self.ports = manager.ports_client
        self.alerts: clients.AlertsClient = manager.flowtap.AlertsClient()
        self.contracts: clients.ContractsClient = manager.flowtap.ContractsClient()
        self.members: clients.MembersClient = manager.flowtap.MembersClient()
        self.monitors: clients.MonitorsClient = manager.flowtap.MonitorsClient()
        self.policies: clients.PoliciesClient = manager.flowtap.PoliciesClient()
        self._add_cleanup = add_cleanup
        self._usual_network = usual_network or self.network

    def later(self, delete: Callable[..., Any], *ids: str) -> None:
        self._add_cleanup(test_utils.call_and_ignore_notfound_exc, delete, *ids)

    def network(self, **attributes: Any) -> str:
        made = self.networks.create_network(name=new_name("network"), **attributes)
        self.later(self.networks.delete_network, made["network"]["id"])
        return str(made["network"]["id"])

    def port(self, **attributes: Any) -> str:
        """An unbound port, by default on a network of this user's."""
        if "network_id" not in attributes:
            attributes["network_id"] = self._usual_network()
        made = self.ports.create_port(name=new_name("port"), **attributes)
        self.later(self.ports.delete_port, made["port"]["id"])
        return str(made["port"]["id"])

    def contract(self, **attributes: Any) -> Body:
        """Makes ports for the ends that are not given."""
        if "src_port_id" not in attributes:
            attributes["src_port_id"] = self.port()
        if not attributes.keys() & {"dst_port_id", "monitor_id"}:
            attributes["dst_port_id"] = self.port()
        made: Body = self.contracts.create_contract(**attributes)["flowtap"]
        self.later(self.contracts.delete_contract, made["id"])
        return made

    def monitor(self, **attributes: Any) -> Body:
        attributes.setdefault("name", new_name("monitor"))
        made: Body = self.monitors.create_monitor(**attributes)["flowtap_monitor"]
        self.later(self.monitors.delete_monitor, made["id"])
        return made

    def member(self, monitor: Body, **attributes: Any) -> Body:
        """It needs no cleanup, as it goes with its monitor or its port."""
        if "port_id" not in attributes:
            attributes["port_id"] = self.port()
        made: Body = self.members.create_member(monitor["id"], **attributes)["member"]
        return made

    def report(self, monitor_id: str, member_id: str, **load: Any) -> None:
        idle = {
            "engine": "tempest",
            "capabilities": [],
            "cpu": 0.0,
            "packets_per_second": 0,
            "bits_per_second": 0,
            "drops_per_second": 0,
        }
        self.members.report_load(monitor_id, member_id, **idle | load)

    def policy(self, text: str = 'part("web")', **attributes: Any) -> Body:
        attributes.setdefault("name", new_name("policy"))
        answer = self.policies.create_policy(text=text, **attributes)
        made: Body = answer["flowtap_policy"]
        self.later(self.policies.delete_policy, made["id"])
        return made

    def show(self, contract: Body) -> Body:
        return dict(self.contracts.show_contract(contract["id"])["flowtap"])

    def edit(self, contract: Body, **attributes: Any) -> Body:
        answer = self.contracts.update_contract(contract["id"], **attributes)
        return dict(answer["flowtap"])

    def contract_ids(self, **filters: Any) -> list[str]:
        return ids(self.contracts.list_contracts(**filters)["flowtaps"])

    def monitor_ids(self, **filters: Any) -> list[str]:
        return ids(self.monitors.list_monitors(**filters)["flowtap_monitors"])

    def member_ids(self, monitor: Body, **filters: Any) -> list[str]:
        return ids(self.members.list_members(monitor["id"], **filters)["members"])

    def policy_ids(self, **filters: Any) -> list[str]:
        return ids(self.policies.list_policies(**filters)["flowtap_policies"])

    def alert_ids(self, **filters: Any) -> list[str]:
        return ids(self.alerts.list_alerts(**filters)["flowtap_alerts"])


def ids(resources: list[Body]) -> list[str]:
    return [each["id"] for each in resources]
