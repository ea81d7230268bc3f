"""The role of a monitor's daemon: enough for its work, and for nothing else."""

from functools import partial

from tempest import config
from tempest.lib import decorators
from tempest.lib.exceptions import Forbidden, NotFound

from flowtap_tempest_plugin.tests.api import watched

CONF = config.CONF


class MonitorRoleTest(watched.WatchedTest):
    credentials = ["primary", "admin", ["daemon", CONF.flowtap.monitor_role]]

    @classmethod
    def skip_checks(cls) -> None:
        super().skip_checks()
        if not CONF.flowtap.monitor_role:
            raise cls.skipException("[flowtap] monitor_role is empty")

    def monitors_project(self) -> str:
        return str(self.os_daemon.credentials.project_id)

    def setUp(self) -> None:
        super().setUp()
        self.daemon = self.actor(self.os_daemon)

    @decorators.idempotent_id("8c0a1318-98fd-4241-aac3-afc95964ab4e")
    def test_daemon_joins_polls_reports_and_alerts(self) -> None:
        daemon, path = self.daemon, self.member_path
        found = daemon.monitor_ids(name=self.monitor["name"])
        self.assertEqual([self.monitor["id"]], found)
        joined = daemon.member(self.monitor, port_id=self.port_at_home())
        self.assertIn(joined["id"], daemon.member_ids(self.monitor))
        polled = daemon.members.show_assignments(*path)["assignments"]
        self.assertEqual([self.assignment], polled)
        daemon.report(*path, cpu=0.5)
        self.assert_has(daemon.members.show_member(*path)["member"]["load"], cpu=0.5)
        self.assertIn(self.alert(daemon)["id"], self.user.alert_ids())

    @decorators.attr(type="negative")
    @decorators.idempotent_id("f24f99fd-f94a-465d-b293-ab0a3b7684e7")
    def test_daemon_changes_nothing_in_its_project(self) -> None:
        daemon, id = self.daemon, self.monitor["id"]
        for call in (
            daemon.monitor,
            daemon.policy,
            partial(daemon.contract, src_port_id=self.port_at_home(), monitor_id=id),
            partial(daemon.monitors.update_monitor, id, name="mine"),
            partial(daemon.monitors.delete_monitor, id),
            partial(daemon.members.update_member, *self.member_path, weight=256),
            partial(daemon.members.delete_member, *self.member_path),
        ):
            self.assertRaises(Forbidden, call)

    @decorators.attr(type="negative")
    @decorators.idempotent_id("6d7b836f-4c4d-49fe-9d65-a842e8950290")
    def test_daemon_reads_no_contract_policy_or_alert(self) -> None:
        """Not even those of its own project."""
        daemon, admin = self.daemon, self.admin
        contract = admin.contract(
            project_id=self.home,
            src_port_id=self.port_at_home(),
            monitor_id=self.monitor["id"],
            member_id=self.member["id"],
        )
        self.assignment = self.assignment_of(daemon)
        alert, policy = self.alert(daemon), admin.policy(project_id=self.home)
        self.assertEmpty(daemon.contract_ids() + daemon.policy_ids())
        self.assertEmpty(daemon.alert_ids())
        for call in (
            partial(daemon.show, contract),
            partial(daemon.policies.show_policy, policy["id"]),
            partial(daemon.alerts.show_alert, alert["id"]),
            partial(daemon.alerts.delete_alert, alert["id"]),
        ):
            self.assertRaises(NotFound, call)

    @decorators.attr(type="negative")
    @decorators.idempotent_id("c34eceb6-837d-477a-81e0-bdf8970f9ab4")
    def test_daemon_cannot_speak_for_another_projects_member(self) -> None:
        monitor = self.admin.monitor(shared=True)
        path = monitor["id"], self.admin.member(monitor)["id"]
        for call in (
            partial(self.daemon.member, monitor, port_id=self.port_at_home()),
            partial(self.daemon.members.show_assignments, *path),
            partial(self.daemon.report, *path, cpu=1.0),
            partial(self.alert, self.daemon, monitor_id=path[0], member_id=path[1]),
        ):
            self.assertRaises((Forbidden, NotFound), call)
