"""Stored policies, and the contracts that the policy service makes of them."""

from tempest import config
from tempest.lib import decorators
from tempest.lib.exceptions import BadRequest, Conflict, NotFound, PreconditionFailed

from flowtap_tempest_plugin.clients import Body
from flowtap_tempest_plugin.tests import base
from flowtap_tempest_plugin.tests.actor import new_name

CONF = config.CONF


class PoliciesTest(base.FlowTapTest):
    @decorators.attr(type="smoke")
    @decorators.idempotent_id("09608660-d107-4805-bedd-8a592ecffc7f")
    def test_create_show_update_delete(self) -> None:
        text = '# Caf\u00e9 \r\npart("web")\r\n'
        client, policy = self.user.policies, self.user.policy(text)
        id = policy["id"]
        self.assert_has(
            policy,
            project_id=self.user.project_id,
            mode="enforce",
            status="BUILD",
            uncovered=[],
        )
        self.assert_has(client.show_policy(id)["flowtap_policy"], text=text)
        self.assertEqual([id], self.user.policy_ids(name=policy["name"]))

        revision = policy["revision_number"]
        client.update_policy(id, revision, text='part("db")', mode="audit")
        self.assertRaises(
            PreconditionFailed, client.update_policy, id, revision, mode="enforce"
        )
        shown = client.show_policy(id)["flowtap_policy"]
        self.assert_has(shown, text='part("db")', mode="audit")

        client.delete_policy(id)
        self.assertRaises(NotFound, client.show_policy, id)

    @decorators.attr(type="negative")
    @decorators.idempotent_id("859cff1e-be77-4feb-a67a-b663e1ac858b")
    def test_bad_text_is_refused_at_its_line(self) -> None:
        text, name = 'part("web")\nwatched(x) :- flowtap:no_table(x)', new_name("bad")
        self.assert_refused(BadRequest, "line 2", self.user.policy, text, name=name)
        self.assertEmpty(self.user.policy_ids(name=name))

        client, policy = self.user.policies, self.user.policy()
        id = policy["id"]
        self.assert_refused(BadRequest, "line 2", client.update_policy, id, text=text)
        self.assert_has(client.show_policy(id)["flowtap_policy"], text=policy["text"])

    @decorators.attr(type="negative")
    @decorators.idempotent_id("68252876-f321-4db1-b7be-e15ba95a2bd8")
    def test_bad_values(self) -> None:
        self.assert_refused(BadRequest, "mode", self.user.policy, mode="lenient")
        self.assert_refused(BadRequest, "status", self.user.policy, status="ACTIVE")

    @decorators.attr(type="negative")
    @decorators.idempotent_id("06680c0d-dcf3-4ed2-a007-7f7629f7a896")
    def test_name_is_unique_as_rules_spell_it(self) -> None:
        name = self.user.policy()["name"]
        for again in (name, name.replace("-", "_")):
            self.assertRaises(Conflict, self.user.policy, name=again)


class PolicyServiceTest(base.FlowTapTest):
    @classmethod
    def skip_checks(cls) -> None:
        super().skip_checks()
        if not CONF.flowtap.policy_service:
            raise cls.skipException("[flowtap] policy_service is off")

    def setUp(self) -> None:
        super().setUp()
        self.tag, self.waf = new_name("public"), self.user.port()
        self.web = self.user.port()
        self.set_tags(self.web, self.tag)
        self.text = (
            f'execute[flowtap:tap(port, "{self.waf}", "tcp", "redirect")] :-\n'
            f'    flowtap:port_tags(port, "{self.tag}")\n'
        )
        self.policy = self.user.policy(self.text)
        self.wait_for_contracts({self.web: "redirect"})

    def set_tags(self, port_id: str, *tags: str) -> None:
        self.os_primary.tags_client.update_all_tags("ports", port_id, list(tags))

    def wait_for_contracts(self, actions: dict[str, str]) -> None:
        def look() -> dict[str, str]:
            found = self.user.contracts.list_contracts(owner=self.policy["id"])
            return {each["src_port_id"]: each["action"] for each in found["flowtaps"]}

        self.wait_for(f"the contracts {actions}", look, lambda seen: seen == actions)

    def wait_for_status(self, status: str) -> Body:
        shown: Body = self.wait_for(
            f"the policy to be {status}",
            lambda: self.user.policies.show_policy(self.policy["id"])["flowtap_policy"],
            lambda policy: policy["status"] == status,
        )
        return shown

    @decorators.idempotent_id("75d622b0-cfa6-413b-b070-a556786d1a01")
    def test_contracts_follow_tags_and_go_with_the_policy(self) -> None:
        self.wait_for_status("ACTIVE")
        newcomer = self.user.port()
        self.set_tags(newcomer, self.tag)
        self.set_tags(self.web, "private")
        self.wait_for_contracts({newcomer: "redirect"})
        self.user.policies.delete_policy(self.policy["id"])
        self.wait_for_contracts({})

    @decorators.idempotent_id("92f039b7-56e3-47f9-9a07-442a04d2d688")
    def test_audit_makes_redirects_forwards(self) -> None:
        self.user.policies.update_policy(self.policy["id"], mode="audit")
        self.wait_for_contracts({self.web: "forward"})

    @decorators.idempotent_id("afa484cf-81b3-43b5-b587-a3dee42991fb")
    def test_port_that_cannot_be_served_is_uncovered(self) -> None:
        direct = self.user.port(**{"binding:vnic_type": "direct"})
        self.set_tags(direct, self.tag)
        uncovered = self.wait_for_status("DEGRADED")["uncovered"]
        self.assertEqual([direct], [each["port_id"] for each in uncovered])
        self.wait_for_contracts({self.web: "redirect"})

    @decorators.attr(type="negative")
    @decorators.idempotent_id("5dfa39ff-2e58-4e6b-853d-71c2cc29df56")
    def test_policy_in_error_keeps_its_contracts(self) -> None:
        # A text that derives an error at once would be refused.
        stop = f"{self.tag}-stop"
        text = f'{self.text}error("stop here") :- flowtap:port_tags(_, "{stop}")\n'
        self.user.policies.update_policy(self.policy["id"], text=text)
        self.set_tags(self.web, stop)
        self.assertIn("stop here", self.wait_for_status("ERROR")["status_detail"])
        self.assertEqual(1, len(self.user.contract_ids(owner=self.policy["id"])))
