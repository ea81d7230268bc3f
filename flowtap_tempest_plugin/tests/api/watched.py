"""A base for the tests that need a member with an assignment."""

from typing import Any

from flowtap_tempest_plugin.clients import Body
from flowtap_tempest_plugin.tests import base
from flowtap_tempest_plugin.tests.actor import Actor


class WatchedTest(base.FlowTapTest):
    """The primary user has a contract to another project's shared monitor."""

    credentials = ["primary", "admin"]

    def setUp(self) -> None:
        super().setUp()
        self.admin = self.actor(self.os_admin)
        self.home = self.monitors_project()
        self.monitor = self.admin.monitor(shared=True, project_id=self.home)
        self.member = self.admin.member(self.monitor, port_id=self.port_at_home())
        self.member_path = self.monitor["id"], self.member["id"]
        self.contract = self.user.contract(monitor_id=self.monitor["id"])
        # An unbound member is offered to a source only if a contract names it.
        self.admin.edit(self.contract, member_id=self.member["id"])
        self.assignment = self.assignment_of(self.user)

    def monitors_project(self) -> str:
        return self.admin.project_id

    def port_at_home(self) -> str:
        return self.admin.port(project_id=self.home)

    def assignment_of(self, owner: Actor) -> Body:
        def look() -> list[Body]:
            answer = self.admin.members.show_assignments(*self.member_path)
            found = answer["assignments"]
            return [each for each in found if each["project_id"] == owner.project_id]

        return self.wait_for("an assignment", look, bool)[0]

    def alert_body(self, **attributes: Any) -> Body:
        return {
            "monitor_id": self.monitor["id"],
            "member_id": self.member["id"],
            "port_id": self.assignment["port_id"],
            "vlan_id": self.assignment["vlan_id"],
            "rule": "connection",
            "verdict": "blocked",
            **attributes,
        }

    def alert(self, sender: Actor | None = None, **attributes: Any) -> Body:
        client = (sender or self.admin).alerts
        made: Body = client.create_alert(**self.alert_body(**attributes))[
            "flowtap_alert"
        ]
        self.admin.later(self.admin.alerts.delete_alert, made["id"])
        return made
