"""A member's assignments, and the alerts that it raises for them."""

from typing import Any

from tempest.lib import decorators
from tempest.lib.exceptions import BadRequest, Conflict, NotFound

from flowtap_tempest_plugin.tests.actor import ids
from flowtap_tempest_plugin.tests.api import watched


class AlertsTest(watched.WatchedTest):
    def found(self, **filters: object) -> list[str]:
        return self.user.alert_ids(port_id=self.contract["src_port_id"], **filters)

    @decorators.idempotent_id("cb5e29cb-d371-49a9-bc6d-57b162c5b829")
    def test_assignments_describe_the_source_and_have_a_version(self) -> None:
        port = self.user.ports.show_port(self.contract["src_port_id"])["port"]
        self.assert_has(
            self.assignment,
            port_id=port["id"],
            mac_address=port["mac_address"],
            vlan_id=self.user.show(self.contract)["vlan_id"],
            rules=[],
        )
        poll = self.admin.members.show_assignments
        version = poll(*self.member_path)["version"]
        self.assertIsNone(poll(*self.member_path, version=version)["assignments"])
        self.user.contracts.delete_contract(self.contract["id"])
        self.assertEqual([], poll(*self.member_path, version=version)["assignments"])

    @decorators.idempotent_id("9f7f289a-22b1-46c5-8270-7bfdda2200d1")
    def test_alert_goes_to_the_contracts_project(self) -> None:
        connection: dict[str, Any] = {
            "protocol": "tcp",
            "src_ip": "192.0.2.1",
            "dst_ip": "192.0.2.2",
            "dst_port": 3306,
            "dst_service": "db",
        }
        id = self.alert(**connection)["id"]
        self.assert_has(
            self.user.alerts.show_alert(id)["flowtap_alert"],
            project_id=self.user.project_id,
            monitor_id=self.monitor["id"],
            count=1,
            severity="medium",
            **connection,
        )
        self.user.ports.delete_port(self.contract["src_port_id"])
        self.assertEqual([id], self.found())
        self.user.alerts.delete_alert(id)
        self.assertRaises(NotFound, self.user.alerts.show_alert, id)

    @decorators.idempotent_id("06978afa-3dd6-407b-bf20-ca68ba25ec57")
    def test_repeats_fold_and_can_be_followed(self) -> None:
        first = self.alert(src_port=40000, severity="high")
        other = self.alert(rule="request", verdict="logged", src_service="web")
        self.assertEqual([other["id"]], self.found(verdict="logged"))
        self.assertEqual([other["id"]], self.found(service="web"))
        self.assertEmpty(self.found(since_seq=other["seq"]))

        repeat = self.alert(src_port=40001, severity="low")
        self.assert_has(repeat, id=first["id"], count=2, severity="high")
        self.assertEqual([first["id"]], self.found(since_seq=other["seq"]))
        self.assertEqual([other["id"], first["id"]], self.found())

    @decorators.idempotent_id("74358ec3-3765-4dba-ba4c-8bc947d824f0")
    def test_any_text_is_kept_as_one_printable_line(self) -> None:
        alert = self.alert(request="GET /\x1b[2J", detail="x" * 5000)
        self.assert_has(alert, request="GET /\\x1b[2J", detail="x" * 2045 + "...")

    @decorators.attr(type="negative")
    @decorators.idempotent_id("cfcaf37b-9541-43be-8ae2-eed10a62043e")
    def test_alert_without_an_assignment_is_left_out(self) -> None:
        stray = self.user.port()
        self.assert_refused(Conflict, stray, self.alert, port_id=stray)
        batch = [self.alert_body(port_id=stray), self.alert_body()]
        stored = ids(self.admin.alerts.create_alerts(batch)["flowtap_alerts"])
        for id in stored:
            self.admin.later(self.admin.alerts.delete_alert, id)
        self.assertEqual(1, len(stored))
        self.assertEqual(stored, self.found())

    @decorators.attr(type="negative")
    @decorators.idempotent_id("c4573571-6111-4149-925e-cb6b4d8be50d")
    def test_malformed_alert_refuses_the_whole_request(self) -> None:
        create = self.admin.alerts.create_alerts
        for name, value in [("verdict", "maybe"), ("src_ip", "web"), ("dst_port", -1)]:
            batch = [self.alert_body(), self.alert_body(**{name: value})]
            self.assert_refused(BadRequest, name, create, batch)
        self.assertEmpty(self.found())
