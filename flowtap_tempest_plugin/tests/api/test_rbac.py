"""What a reader, a member, another project and an admin may do by default."""

from collections.abc import Callable
from functools import partial
from typing import Any

from tempest.lib import decorators
from tempest.lib.exceptions import BadRequest, Conflict, Forbidden, NotFound

from flowtap_tempest_plugin.tests import base
from flowtap_tempest_plugin.tests.actor import Actor, new_name
from flowtap_tempest_plugin.tests.api import watched

Calls = list[Callable[[], Any]]


class ProjectResourcesRbacTest(base.FlowTapTest):
    """Each user tries the same calls on what the primary user, a member, has made."""

    credentials = ["primary", "project_reader", "alt", "admin"]

    def setUp(self) -> None:
        super().setUp()
        self.contract = self.user.contract()
        self.monitor = self.user.monitor()
        self.member = self.user.member(self.monitor)
        self.member_path = self.monitor["id"], self.member["id"]
        self.policy = self.user.policy()
        self.free_port = self.user.port()

    def listed(self, who: Actor) -> list[bool]:
        return [
            self.contract["id"] in who.contract_ids(),
            self.monitor["id"] in who.monitor_ids(),
            self.policy["id"] in who.policy_ids(),
        ]

    def reads(self, who: Actor) -> Calls:
        return [
            partial(who.show, self.contract),
            partial(who.contracts.show_stats, self.contract["id"]),
            partial(who.monitors.show_monitor, self.monitor["id"]),
            partial(who.members.list_members, self.monitor["id"]),
            partial(who.members.show_member, *self.member_path),
            partial(who.policies.show_policy, self.policy["id"]),
        ]

    def creations(self, who: Actor) -> Calls:
        ends = {key: self.contract[key] for key in ("src_port_id", "dst_port_id")}
        return [
            partial(who.contract, **ends, project_id=self.user.project_id),
            partial(who.monitor, project_id=self.user.project_id),
            partial(who.policy, project_id=self.user.project_id),
        ]

    def changes(self, who: Actor) -> Calls:
        return [
            partial(who.edit, self.contract, admin_state_up=False),
            partial(who.contracts.replace_tags, self.contract["id"], ["mine"]),
            partial(who.monitors.update_monitor, self.monitor["id"], name="mine"),
            partial(who.member, self.monitor, port_id=self.free_port),
            partial(who.members.update_member, *self.member_path, weight=2),
            partial(who.report, *self.member_path, cpu=0.5),
            partial(who.members.show_assignments, *self.member_path),
            partial(who.policies.update_policy, self.policy["id"], mode="audit"),
            partial(who.contracts.delete_contract, self.contract["id"]),
            partial(who.members.delete_member, *self.member_path),
            partial(who.monitors.delete_monitor, self.monitor["id"]),
            partial(who.policies.delete_policy, self.policy["id"]),
        ]

    def assert_may_do_all(self, who: Actor) -> None:
        self.assertEqual([True] * 3, self.listed(who))
        for call in self.reads(who) + self.creations(who) + self.changes(who):
            call()
        self.assertEqual([False] * 3, self.listed(self.user))

    def assert_all_fail(self, error: type[Exception], calls: Calls) -> None:
        for call in calls:
            self.assertRaises(error, call)
        self.assertEqual([True] * 3, self.listed(self.user))
        self.assertEqual(self.contract, self.user.show(self.contract))
        members = self.user.members.list_members(self.monitor["id"])["members"]
        self.assertEqual([self.member], members)

    @decorators.idempotent_id("cb22fd96-618a-499d-9d77-a082134b6276")
    def test_member_may_do_all(self) -> None:
        self.assert_may_do_all(self.user)

    @decorators.idempotent_id("8277c813-b39a-462c-b6fc-bccfa39edb5c")
    def test_admin_may_do_all(self) -> None:
        self.assert_may_do_all(self.actor(self.os_admin))

    @decorators.attr(type="negative")
    @decorators.idempotent_id("0daa07a9-4b97-45d7-8d27-97424724c5f1")
    def test_reader_may_only_read(self) -> None:
        reader = self.actor(self.os_project_reader)
        self.assertEqual([True] * 3, self.listed(reader))
        for call in self.reads(reader):
            call()
        self.assert_all_fail(Forbidden, self.creations(reader) + self.changes(reader))

    @decorators.attr(type="negative")
    @decorators.idempotent_id("eca54259-4bbe-46a3-b581-f54d50437cb6")
    def test_other_project_finds_nothing(self) -> None:
        other = self.actor(self.os_alt)
        self.assertEqual([False] * 3, self.listed(other))
        self.assert_all_fail(NotFound, self.reads(other) + self.changes(other))
        for call in self.creations(other):
            self.assert_refused(BadRequest, "project_id", call)

    @decorators.attr(type="negative")
    @decorators.idempotent_id("eabb32b6-128b-480d-97ba-b087ab2cde6c")
    def test_nobody_joins_the_ports_of_two_projects(self) -> None:
        for manager in (self.os_alt, self.os_admin):
            who, port = self.actor(manager), self.free_port
            self.assert_refused(NotFound, port, who.contract, src_port_id=port)
            self.assert_refused(NotFound, port, who.contract, dst_port_id=port)
            self.assert_refused(NotFound, port, who.member, who.monitor(), port_id=port)
            self.assertRaises(NotFound, who.contract, monitor_id=self.monitor["id"])

    @decorators.attr(type="negative")
    @decorators.idempotent_id("c1ec77a6-b034-49e6-88f7-6dc418626265")
    def test_some_attributes_are_for_admins(self) -> None:
        user, id = self.user, self.monitor["id"]
        self.assert_all_fail(
            Forbidden,
            [
                partial(user.contract, provider=True),
                partial(user.contract, monitor_id=id, member_id=self.member["id"]),
                partial(user.monitor, shared=True),
                partial(user.monitors.update_monitor, id, shared=True),
            ],
        )
        admin = self.actor(self.os_admin)
        self.assertNotIn("member_id", self.contract)
        self.assertIn("member_id", admin.show(self.contract))
        self.assertNotIn("host", self.member)
        self.assertIn("host", admin.members.show_member(*self.member_path)["member"])

    @decorators.attr(type="negative")
    @decorators.idempotent_id("bb6d0293-3773-471d-9897-f413c6ed2dcc")
    def test_member_cannot_set_a_policys_status(self) -> None:
        self.assertRaises(
            Forbidden,
            self.user.policies.report_status,
            self.policy["id"],
            revision_number=self.policy["revision_number"],
            status="ACTIVE",
            status_detail="",
            uncovered=[],
        )


class SharedMonitorRbacTest(watched.WatchedTest):
    credentials = ["primary", "project_reader", "alt", "admin"]

    @decorators.attr(type="negative")
    @decorators.idempotent_id("a72c4eb1-0f92-4f6f-952d-99c4b3d3c1f6")
    def test_user_sees_the_monitor_and_nothing_behind_it(self) -> None:
        id, members = self.monitor["id"], self.user.members
        self.assertIn(id, self.user.monitor_ids())
        self.assertIn(id, self.actor(self.os_project_reader).monitor_ids())
        self.assertEmpty(self.actor(self.os_alt).contract_ids(monitor_id=id))
        self.assertEmpty(self.user.member_ids(self.monitor))
        for call in (
            partial(members.show_member, *self.member_path),
            partial(members.show_assignments, *self.member_path),
            partial(self.user.report, *self.member_path, cpu=1.0),
            partial(self.user.member, self.monitor),
            partial(self.user.monitors.update_monitor, id, name=new_name("mine")),
            partial(self.user.monitors.delete_monitor, id),
            partial(self.alert, self.user),
        ):
            self.assertRaises((Forbidden, NotFound), call)

    @decorators.attr(type="negative")
    @decorators.idempotent_id("454f2491-eaf9-4f4d-8187-c2122da8cd91")
    def test_monitor_stays_shared_while_others_use_it(self) -> None:
        unshare = partial(
            self.admin.monitors.update_monitor, self.monitor["id"], shared=False
        )
        self.assertRaises(Conflict, unshare)
        self.user.contracts.delete_contract(self.contract["id"])
        unshare()
        self.assertNotIn(self.monitor["id"], self.user.monitor_ids())

    @decorators.attr(type="negative")
    @decorators.idempotent_id("44983ddb-4475-433f-9efe-85fd0d5826ca")
    def test_alerts_are_the_projects(self) -> None:
        id = self.alert()["id"]
        reader, other = self.actor(self.os_project_reader), self.actor(self.os_alt)
        self.assertIn(id, reader.alert_ids())
        self.assertNotIn("member_id", reader.alerts.show_alert(id)["flowtap_alert"])
        self.assertRaises(Forbidden, reader.alerts.delete_alert, id)
        self.assertNotIn(id, other.alert_ids())
        self.assertRaises(NotFound, other.alerts.show_alert, id)
        self.assertRaises(NotFound, other.alerts.delete_alert, id)
        shown = self.admin.alerts.show_alert(id)["flowtap_alert"]
        self.assert_has(shown, member_id=self.member["id"])
