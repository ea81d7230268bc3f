"""The operator's own: provider contracts, which projects cannot see, and quotas."""

from functools import partial

from tempest.lib import decorators
from tempest.lib.exceptions import Conflict, NotFound

from flowtap_tempest_plugin.tests import base
from flowtap_tempest_plugin.tests.api import watched


class ProviderContractsTest(watched.WatchedTest):
    @decorators.idempotent_id("d76ef614-3cd9-47cc-b282-5e7454872d44")
    def test_provider_contract_is_hidden_even_in_its_project(self) -> None:
        user, src = self.user, self.contract["src_port_id"]
        elsewhere = self.admin.contract(provider=True, src_port_id=src)
        within = self.admin.contract(
            provider=True,
            project_id=user.project_id,
            src_port_id=src,
            dst_port_id=user.port(),
        )
        self.assertEqual([self.contract["id"]], user.contract_ids(src_port_id=src))
        self.assertEmpty(user.contract_ids(provider=True))
        for contract in (elsewhere, within):
            id = contract["id"]
            for call in (
                partial(user.show, contract),
                partial(user.edit, contract, admin_state_up=False),
                partial(user.contracts.show_stats, id),
                partial(user.contracts.replace_tags, id, ["seen"]),
                partial(user.contracts.delete_contract, id),
            ):
                self.assertRaises(NotFound, call)
            self.assertEqual(contract, self.admin.show(contract))

    @decorators.idempotent_id("06927da3-2da0-42ad-9698-abbb5e47bc66")
    def test_project_can_neither_prevent_nor_sense_it(self) -> None:
        destination = self.user.contract()["dst_port_id"]
        self.admin.contract(provider=True, src_port_id=destination)
        free = self.user.port()
        hidden = self.admin.contract(provider=True, src_port_id=free)
        self.user.contract(dst_port_id=free)
        self.user.ports.delete_port(free)
        self.assertRaises(NotFound, self.admin.show, hidden)

    @decorators.idempotent_id("85c9c99b-8c9f-45e0-be89-4a7d0281187d")
    def test_its_alerts_go_to_the_provider(self) -> None:
        self.admin.contract(
            provider=True,
            src_port_id=self.contract["src_port_id"],
            monitor_id=self.monitor["id"],
            member_id=self.member["id"],
        )
        vlan_id = self.assignment_of(self.admin)["vlan_id"]
        self.assertNotEqual(self.assignment["vlan_id"], vlan_id)
        alert = self.alert(vlan_id=vlan_id)
        self.assert_has(alert, project_id=self.admin.project_id)
        self.assertNotIn(alert["id"], self.user.alert_ids())

    @decorators.attr(type="negative")
    @decorators.idempotent_id("44dbc5e6-e274-4c83-990f-bfee78a6a451")
    def test_destination_must_be_the_providers(self) -> None:
        self.assert_refused(
            NotFound,
            "dst_port_id",
            self.admin.contract,
            provider=True,
            src_port_id=self.contract["src_port_id"],
            dst_port_id=self.user.port(),
        )


class QuotasTest(base.FlowTapTest):
    credentials = ["primary", "admin"]
    # A project of its own, whose quotas it may change.
    force_tenant_isolation = True

    @decorators.attr(type="negative")
    @decorators.idempotent_id("3f10c232-59b7-438d-ac48-80ab58ba60ce")
    def test_quotas_hold_and_leave_out_provider_contracts(self) -> None:
        user, quotas = self.user, self.os_admin.network_quotas_client
        quotas.update_quotas(
            user.project_id, flowtap=1, flowtap_monitor=1, flowtap_policy=1
        )
        self.addCleanup(quotas.reset_quotas, user.project_id)
        self.actor(self.os_admin).contract(
            provider=True,
            project_id=user.project_id,
            src_port_id=user.port(),
            dst_port_id=user.port(),
        )
        for create in (user.contract, user.monitor, user.policy):
            create()
            self.assert_refused(Conflict, "Quota exceeded", create)
