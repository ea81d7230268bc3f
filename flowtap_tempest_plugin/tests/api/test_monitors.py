"""Monitors and their members, as a project's member uses them."""

from typing import Any

from tempest.lib import decorators
from tempest.lib.exceptions import BadRequest, Conflict, NotFound, PreconditionFailed

from flowtap_tempest_plugin.tests import base


class MonitorsTest(base.FlowTapTest):
    @decorators.attr(type="smoke")
    @decorators.idempotent_id("432adfdb-9ae9-4ec5-9c41-47d10a7c93f9")
    def test_create_show_update_delete(self) -> None:
        client, monitor = self.user.monitors, self.user.monitor()
        id = monitor["id"]
        self.assert_has(
            monitor,
            project_id=self.user.project_id,
            mode="passive",
            shared=False,
            delivery="plain",
            selection="local",
        )
        self.assertEqual(monitor, client.show_monitor(id)["flowtap_monitor"])
        self.assertEqual([id], self.user.monitor_ids(name=monitor["name"]))

        revision = monitor["revision_number"]
        client.update_monitor(id, revision, delivery="vlan", selection="addresses")
        self.assertRaises(
            PreconditionFailed, client.update_monitor, id, revision, selection="local"
        )
        shown = client.show_monitor(id)["flowtap_monitor"]
        self.assert_has(shown, delivery="vlan", selection="addresses")

        client.delete_monitor(id)
        self.assertRaises(NotFound, client.show_monitor, id)

    @decorators.idempotent_id("3ad70517-479e-41f5-a083-ec48af662b92")
    def test_contract_moves_between_a_port_and_a_monitor(self) -> None:
        monitor = self.user.monitor(mode="inline")
        self.assert_has(monitor, delivery="vlan")
        contract = self.user.contract(action="redirect")
        port = contract["dst_port_id"]
        moved = self.user.edit(contract, monitor_id=monitor["id"])
        self.assert_has(moved, monitor_id=monitor["id"], dst_port_id=None)
        found = self.user.contract_ids(monitor_id=monitor["id"])
        self.assertEqual([contract["id"]], found)
        back = self.user.edit(contract, dst_port_id=port)
        self.assert_has(back, monitor_id=None, dst_port_id=port)

    @decorators.attr(type="negative")
    @decorators.idempotent_id("0b89b341-d020-41cf-973d-8c18c4ebb847")
    def test_bad_monitors(self) -> None:
        create = self.user.monitor
        self.assert_refused(BadRequest, "mode", create, mode="active")
        self.assert_refused(BadRequest, "selection", create, selection="random")
        self.assert_refused(
            BadRequest, "delivery", create, mode="inline", delivery="plain"
        )
        update = self.user.monitors.update_monitor
        self.assert_refused(BadRequest, "mode", update, create()["id"], mode="inline")

    @decorators.attr(type="negative")
    @decorators.idempotent_id("72c6bb93-6e52-42c9-9f88-ec5855485396")
    def test_action_must_be_the_monitors(self) -> None:
        for mode, action in [("passive", "redirect"), ("inline", "forward")]:
            id = self.user.monitor(mode=mode)["id"]
            self.assert_refused(
                BadRequest, "action", self.user.contract, monitor_id=id, action=action
            )

    @decorators.attr(type="negative")
    @decorators.idempotent_id("b7a14aa1-fa6f-46cc-9e2d-2f932e4af121")
    def test_monitor_in_use(self) -> None:
        client, id = self.user.monitors, self.user.monitor()["id"]
        contract = self.user.contract(monitor_id=id)
        self.assert_refused(Conflict, id, client.delete_monitor, id)
        self.assert_refused(Conflict, id, client.update_monitor, id, delivery="vlan")
        self.user.contracts.delete_contract(contract["id"])
        client.delete_monitor(id)


class MembersTest(base.FlowTapTest):
    def setUp(self) -> None:
        super().setUp()
        self.monitor = self.user.monitor(mode="inline")
        self.member = self.user.member(self.monitor)
        self.member_path = self.monitor["id"], self.member["id"]

    @decorators.idempotent_id("503a8ead-f740-4ba5-9fb4-87d71d97d7f0")
    def test_create_show_update_delete(self) -> None:
        client, path = self.user.members, self.member_path
        self.assert_has(
            self.member,
            monitor_id=self.monitor["id"],
            project_id=self.user.project_id,
            return_port_id=None,
            weight=1,
            admin_state_up=True,
            sources=0,
            health="DOWN",
            load=None,
        )
        self.assertEqual(self.member, client.show_member(*path)["member"])
        other = self.user.member(self.monitor)

        client.update_member(*path, name="first", weight=3, admin_state_up=False)
        shown = client.show_member(*path)["member"]
        self.assert_has(shown, name="first", weight=3, admin_state_up=False)
        found = self.user.member_ids(self.monitor, weight=3)
        self.assertEqual([self.member["id"]], found)

        client.delete_member(*path)
        self.assertEqual([other["id"]], self.user.member_ids(self.monitor))

    @decorators.idempotent_id("d0ade6c5-7882-4fdf-869a-65c64bb8f324")
    def test_member_goes_with_either_port(self) -> None:
        arm = self.user.port(network_id=self.user.network())
        two_armed = self.user.member(self.monitor, return_port_id=arm)
        self.assert_has(two_armed, return_port_id=arm)
        self.user.ports.delete_port(arm)
        self.assertEqual([self.member["id"]], self.user.member_ids(self.monitor))
        self.user.ports.delete_port(self.member["port_id"])
        self.assertEmpty(self.user.member_ids(self.monitor))

    @decorators.idempotent_id("14037708-8525-4e76-a3fd-4101f268acf1")
    def test_deleting_the_monitor_frees_the_port(self) -> None:
        self.user.monitors.delete_monitor(self.monitor["id"])
        self.assertRaises(NotFound, self.user.members.show_member, *self.member_path)
        self.user.member(self.user.monitor(), port_id=self.member["port_id"])

    @decorators.idempotent_id("40a2c65b-7193-444a-ae63-f6968c7d58b3")
    def test_report_is_shown_as_load(self) -> None:
        load: dict[str, Any] = {
            "engine": "tempest",
            "cpu": 0.25,
            "packets_per_second": 900,
        }
        self.user.report(*self.member_path, **load, unknown="ignored")
        shown = self.user.members.show_member(*self.member_path)["member"]
        self.assert_has(shown["load"], **load)

    @decorators.attr(type="negative")
    @decorators.idempotent_id("c67b99f6-c597-4b95-a723-984e98e39b85")
    def test_bad_values(self) -> None:
        client, path = self.user.members, self.member_path
        port = self.user.port()
        self.assert_refused(BadRequest, "weight", client.update_member, *path, weight=0)
        self.assert_refused(
            BadRequest, "port_id", client.update_member, *path, port_id=port
        )
        self.assert_refused(BadRequest, "cpu", self.user.report, *path, cpu="busy")
        self.assertEqual(self.member, client.show_member(*path)["member"])

    @decorators.attr(type="negative")
    @decorators.idempotent_id("9a52c362-0ce2-466e-a88b-dbc585354be4")
    def test_port_has_one_use(self) -> None:
        taken, add = self.member["port_id"], self.user.member
        self.assert_refused(Conflict, taken, add, self.user.monitor(), port_id=taken)
        self.assert_refused(Conflict, taken, self.user.contract, src_port_id=taken)
        self.assert_refused(Conflict, taken, self.user.contract, dst_port_id=taken)
        source = self.user.contract()["src_port_id"]
        self.assert_refused(Conflict, source, add, self.monitor, port_id=source)

    @decorators.attr(type="negative")
    @decorators.idempotent_id("28c16eed-4cdd-4cba-87b9-2a3645f74f32")
    def test_member_under_another_monitor(self) -> None:
        client, path = self.user.members, (self.user.monitor()["id"], self.member["id"])
        for call in (client.show_member, client.show_assignments, client.delete_member):
            self.assertRaises(NotFound, call, *path)
